"""Torch calls that do the same thing, for the `calls` of a known mistake."""

NEW_TENSOR = ("zeros", "ones", "empty", "full", "eye", "arange", "linspace", "tensor", "as_tensor")
REGROUPING = ("view", "reshape", "flatten", "unflatten", "ravel", "view_as", "reshape_as")
SLICING = ("indexing", "narrow", "split", "chunk")
PRODUCT = ("mul", "mul_", "multiply", "einsum")
EXPONENTIAL = ("exp", "exp_")
