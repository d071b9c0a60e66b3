"""Finds an exercise by its id, among the bundled ones and an instructor's own."""

import difflib
import functools
import importlib
import pkgutil
import sys
import types
from collections.abc import Sequence
from pathlib import Path

from stridewise.checking.define.exercise import Task
from stridewise.errors import StridewiseError
from stridewise.files import read_text
from stridewise.material import OWN_EXERCISES
from stridewise.recording.frames import treat_as_users

# The known mistakes stand in for a learner's code.
treat_as_users(Path(__file__).parent)


@functools.cache
def bundled() -> dict[str, Sequence[Task]]:
    """Each assignment's exercises, in course order. Module `ch02_views` defines `02_views`."""
    modules = sorted(module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    return {
        name.removeprefix("ch"): importlib.import_module(f"{__package__}.{name}").EXERCISES
        for name in modules
        if name.startswith("ch")
    }


def assignment_of(exercise_id: str) -> str | None:
    """The bundled assignment that has this exercise, which is also the name of its chapter."""
    having = (name for name, tasks in bundled().items() if any(t.id == exercise_id for t in tasks))
    return next(having, None)


def own(folder: Path) -> Sequence[Task]:
    """The exercises that `folder`'s own_exercises.py defines, if it has one."""
    path = folder / OWN_EXERCISES
    return _load(path.resolve(), read_text(path)) if path.is_file() else ()


def find(exercise_id: str, folder: Path | None = None) -> Task:
    """Look among the bundled exercises, then among those in `folder`."""
    tasks = {task.id: task for group in bundled().values() for task in group}
    if not isinstance(exercise_id, str):
        raise StridewiseError('The exercise id comes first, in quotes: check("column", column).')
    if folder is not None and exercise_id not in tasks:
        tasks |= {task.id: task for task in own(folder)}
    if exercise_id in tasks:
        return tasks[exercise_id]
    close = difflib.get_close_matches(exercise_id, tasks, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`stridewise list` shows every id."
    if folder is not None and not (folder / OWN_EXERCISES).is_file():
        advice += f" An instructor's own needs its {OWN_EXERCISES} beside the notebook."
    raise StridewiseError(f"There is no exercise {exercise_id!r}. {advice}")


@functools.lru_cache(maxsize=32)
def _load(path: Path, source: str) -> Sequence[Task]:
    module = types.ModuleType("own_exercises")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise StridewiseError(
            f"{path} cannot be loaded: {type(error).__name__}: {error}. Mend it and try again."
        ) from None
    tasks = getattr(module, "EXERCISES", None)
    if not isinstance(tasks, list | tuple) or not all(isinstance(t, Task) for t in tasks):
        raise StridewiseError(f"{path} must end with `EXERCISES = [...]`, listing its exercises.")
    for task in tasks:
        if assignment_of(task.id):
            raise StridewiseError(f"{path}: the id {task.id!r} is a bundled one. Choose another.")
    return tasks
