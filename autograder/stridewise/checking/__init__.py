"""The checker: exercise -> cases -> [the answer runs] -> observation -> judge -> verdict.

This module exports what it takes to define an exercise. See docs/authoring.md.
"""

from stridewise.checking.define.cases import Input
from stridewise.checking.define.draw import Draw
from stridewise.checking.define.exercise import Arguments, Exercise, Guess, Mistake, Prediction
from stridewise.checking.define.grid import ANY_INT, Grid
from stridewise.checking.define.rules import (
    Budget,
    ChannelsLast,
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
    Retained,
    View,
    Without,
)

__all__ = [
    "ANY_INT",
    "Arguments",
    "Budget",
    "ChannelsLast",
    "Compact",
    "Draw",
    "Exact",
    "Exercise",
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
    "Peak",
    "Prediction",
    "Pure",
    "Raises",
    "Retained",
    "View",
    "Without",
]
