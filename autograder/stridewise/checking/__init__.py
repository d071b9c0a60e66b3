"""The checker: exercise -> cases -> [the answer runs] -> observation -> judge -> verdict.

This module exports what it takes to define an exercise or a family. See docs/authoring.md.
"""

from stridewise.checking.define.cases import Input
from stridewise.checking.define.dice import Dice
from stridewise.checking.define.draw import Draw
from stridewise.checking.define.exercise import Arguments, Exercise, Guess, Mistake, Prediction
from stridewise.checking.define.family import Family
from stridewise.checking.define.grid import ANY_INT, Grid
from stridewise.checking.define.problem import Passage, Problem, pictured
from stridewise.checking.define.rules import (
    Budget,
    Compact,
    Exact,
    Fresh,
    Gradients,
    InPlace,
    Lazy,
    LoopsAllowed,
    Only,
    Packed,
    Peak,
    Pure,
    Raises,
    View,
    Without,
)

__all__ = [
    "ANY_INT",
    "Arguments",
    "Budget",
    "Compact",
    "Dice",
    "Draw",
    "Exact",
    "Exercise",
    "Family",
    "Fresh",
    "Gradients",
    "Grid",
    "Guess",
    "InPlace",
    "Input",
    "Lazy",
    "LoopsAllowed",
    "Mistake",
    "Only",
    "Packed",
    "Passage",
    "Peak",
    "Prediction",
    "Problem",
    "Pure",
    "Raises",
    "View",
    "Without",
    "pictured",
]
