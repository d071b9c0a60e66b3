"""Finds an exercise by its id, among the bundled ones and an instructor's own."""

import difflib
import functools
import importlib
import json
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stridewise.checking.define.exercise import Task
from stridewise.errors import StridewiseError
from stridewise.files import read_module
from stridewise.notebooks.material import OWN_EXERCISES, sealed_file
from stridewise.recording.call_sites import treat_as_users
from stridewise.sealed.opening import opened, sealed_beside

# The known mistakes in this folder are run in place of a learner's answer. Their lines have to be
# recorded as a learner's would be, and not skipped as library code.
treat_as_users(Path(__file__).parent)


@functools.cache
def bundled() -> dict[str, Sequence[Task]]:
    """Return each assignment's exercises, in course order. `ch02_views.py` defines `02_views`."""
    return {name: _tasks_of(name) for name in _sources()}


@functools.cache
def _sources() -> dict[str, Path]:
    """Return the file that defines each assignment, in course order."""
    paths = sorted(Path(__file__).parent.glob("ch[0-9]*.py"))
    return {path.stem.removeprefix("ch"): path for path in paths}


def _tasks_of(assignment: str) -> Sequence[Task]:
    tasks: Sequence[Task] = importlib.import_module(f"{__package__}.ch{assignment}").EXERCISES
    return tasks


@functools.cache
def _bundled_task(exercise_id: str) -> tuple[str, Task] | None:
    """Return a bundled exercise with the name of its assignment, or None if there is none."""
    # Importing every assignment would double the time of the first check. So the search starts
    # with a file that mentions the id.
    mention = f"id={json.dumps(exercise_id)}".encode()
    for name in sorted(_sources(), key=lambda name: mention not in _sources()[name].read_bytes()):
        for task in _tasks_of(name):
            if task.id == exercise_id:
                return name, task
    return None


def assignment_of(exercise_id: str) -> str | None:
    """Return the name of the bundled assignment that has this exercise, or None.

    The assignment's chapter has the same name.
    """
    found = _bundled_task(exercise_id)
    return found[0] if found else None


def own(folder: Path) -> Sequence[Task]:
    """Return the exercises in `folder`'s own_exercises.py. Without that file there are none."""
    path = folder / OWN_EXERCISES
    return _load(path.resolve(), read_module(path)) if path.is_file() else ()


def sealed(folder: Path) -> Sequence[Task]:
    """Return the full definitions of an assignment's sealed exercises, given its source folder."""
    path = sealed_file(folder)
    return _load(path, read_module(path)) if path.is_file() else ()


def find(exercise_id: str, folder: Path | None = None) -> Task:
    """Return the exercise with this id, or raise an error that suggests a similar id.

    The bundled exercises are searched first. If `folder` is given, the instructor's definitions in
    it are searched next, and then the sealed exercises that students receive as examples.
    """
    if not isinstance(exercise_id, str):
        raise StridewiseError('The exercise id comes first, in quotes: check("column", column).')
    if located := _bundled_task(exercise_id):
        return located[1]
    tasks = {task.id: task for group in bundled().values() for task in group}
    if folder is not None:
        tasks |= {task.id: task for task in (*own(folder), *sealed(folder))}
    if exercise_id in tasks:
        return tasks[exercise_id]
    if folder and (found := opened(exercise_id) or sealed_beside(folder, exercise_id)):
        return found
    close = difflib.get_close_matches(exercise_id, tasks, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`stridewise list` shows every id."
    if folder is not None and not (folder / OWN_EXERCISES).is_file():
        advice += (
            " If your instructor wrote this exercise, run the cells at the top of the notebook, or "
            f"put the assignment's {OWN_EXERCISES} beside the notebook."
        )
    raise StridewiseError(f"There is no exercise {exercise_id!r}. {advice}")


def listed_in(path: Path, source: str, name: str, kind: Any) -> Sequence[Any]:
    """Run an instructor's Python file, and return its list called `name`, such as EXERCISES.

    Every item of the list must be an instance of `kind`.
    """
    module = types.ModuleType(path.stem.replace(".", "_"))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise StridewiseError(
            f"{path} cannot be loaded: {type(error).__name__}: {error}. Fix it and try again."
        ) from None
    listed = getattr(module, name, None)
    if not isinstance(listed, list | tuple) or not all(isinstance(each, kind) for each in listed):
        raise StridewiseError(f"{path} must end with `{name} = [...]`, listing its {name.lower()}.")
    return listed


@functools.lru_cache(maxsize=32)
def _load(path: Path, source: str) -> Sequence[Task]:
    tasks = listed_in(path, source, "EXERCISES", Task)
    for task in tasks:
        if assignment_of(task.id):
            raise StridewiseError(
                f"{path}: the id {task.id!r} belongs to a bundled exercise. Choose another id."
            )
    return tasks
