"""Finds the bundled families."""

import difflib
import functools
import importlib
import pkgutil

from stridewise.catalog.families import coding, predictions
from stridewise.checking import Family
from stridewise.errors import StridewiseError


@functools.cache
def bundled() -> tuple[Family, ...]:
    """In the order of the chapters, and in each its predictions first."""
    families = [
        family
        for room in (predictions, coding)
        for module in pkgutil.iter_modules(room.__path__, f"{room.__name__}.")
        for family in importlib.import_module(module.name).FAMILIES
    ]
    return tuple(sorted(families, key=lambda family: family.chapter))


def named(name: str) -> Family:
    families = {family.name: family for family in bundled()}
    if name in families:
        return families[name]
    close = difflib.get_close_matches(name, families, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(families)}."
    raise StridewiseError(f"There is no family {name!r}. {advice}")
