"""Where something happened: the line of code, and the `nn.Module` that was running."""

import bisect
import functools
import linecache
import re
import weakref
from pathlib import Path
from typing import NamedTuple

import torch

from stridewise.errors import StridewiseError
from stridewise.recording.internals import COMPILED_MODULE, next_node_number

# A frame of this code is a module's call. Hooks would tell the same, but they turn off the fast
# path of `nn.TransformerEncoderLayer`, are compiled with the model, and travel with its copies.
MODULE_CALL = torch.nn.Module.__call__.__code__


class Site(NamedTuple):
    file: str = ""
    line: int = 0
    module: str = ""

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()


@functools.cache
def lasting_name(file: str) -> str:
    """Empty for a notebook cell, whose file name changes from run to run."""
    return "" if file.startswith("<") or re.search(r"ipykernel_\d+", file) else file


def place_of(file: str, line: int) -> str:
    return f"{Path(file).name}:{line}" if file else f"line {line}" if line else ""


class ModulePaths:
    """Paths as in `model.named_modules()`. Those in any other model begin with its class."""

    def __init__(self, model: object) -> None:
        self._known: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}
        if isinstance(model, torch.nn.Module):
            self._learn(model, "")
        elif model is not None:
            raise StridewiseError(
                f"The model is of type {type(model).__name__}, not an nn.Module. Pass the module "
                "whose parts should be named, or nothing, and run your code in the `with` block."
            )

    def known(self, module: torch.nn.Module) -> str | None:
        entry = self._known.get(id(module))
        return entry[1] if entry and entry[0]() is module else None

    def of(self, module: torch.nn.Module, caller: str = "") -> str:
        """One that is no registered part of its caller has no path, and counts as the caller."""
        if not caller and self.known(module) is None:
            self._learn(module, _class_name(module))
        return self.known(module) or caller

    def _learn(self, model: torch.nn.Module, prefix: str) -> None:
        for path, module in model.named_modules(prefix=prefix):
            if self.known(module) is None:
                path = ".".join(part for part in path.split(".") if part != COMPILED_MODULE)
                self._known[id(module)] = weakref.ref(module), path or _class_name(module)


def _class_name(module: torch.nn.Module) -> str:
    return type(getattr(module, COMPILED_MODULE, module)).__name__


class Origins:
    """Leads from a node of the backward pass to the site whose forward pass made it."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self._first_numbers: list[int] = []

    def reach(self, site: Site) -> None:
        self.sites.append(site)
        self._first_numbers.append(next_node_number())

    def of(self, node_number: int) -> Site | None:
        """`None` for a node that is older than every site."""
        after = bisect.bisect_right(self._first_numbers, node_number)
        return self.sites[after - 1] if after else None
