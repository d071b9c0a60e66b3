"""`explain_view`: the strides of a view, or why there is none."""

import itertools
import math
from dataclasses import dataclass

from stridewise.explain.arguments import integers, strided
from stridewise.formatting import counted, in_bytes
from stridewise.layout import Layout, Shape, Strides, Unmergeable, view_strides


@dataclass(frozen=True, repr=False)
class ViewExplanation:
    text: str
    # The new shape with its -1 filled in; None if no tensor of this size can have it.
    shape: Shape | None = None
    strides: Strides | None = None
    unmergeable: Unmergeable | None = None
    # What `reshape` would copy.
    copied_bytes: int = 0

    @property
    def possible(self) -> bool:
        return self.strides is not None

    def __repr__(self) -> str:
        return self.text


def explain_view(x: object, shape: object, *more: int) -> ViewExplanation:
    """Say whether `x.view(shape)` works and why, from the strides alone. Nothing is copied."""
    tensor = strided(x, "The first argument of explain_view")
    asked = integers((shape, *more) if more else shape, "The shape")
    layout = Layout.of(tensor)
    call = f"view({', '.join(map(str, asked)) or '()'})"
    source = f"  from  {layout}"

    target = _resolved(asked, layout.numel)
    if isinstance(target, str):
        lines = [f"{call} fails, and so would reshape: {target}.", source]
        return ViewExplanation("\n".join(lines))

    strides = view_strides(layout, target)
    if isinstance(strides, Unmergeable):
        copied = layout.numel * tensor.element_size()
        lines = [
            f"{call} fails: axes {strides.outer} and {strides.inner} cannot merge.",
            source,
            f"  Shape {target} runs across both, so one step along axis {strides.outer} "
            f"must equal a full pass along axis {strides.inner}.",
            f"  But {strides.arithmetic(layout)}.",
            f"  reshape would copy {counted(layout.numel, 'element')}: {in_bytes(copied)}.",
        ]
        return ViewExplanation("\n".join(lines), target, None, strides, copied)

    lines = [
        f"{call} works: the same memory, nothing copied.",
        source,
        f"  to    {Layout(target, strides, layout.offset)}",
        *(f"  {line}" for line in _derivation(layout, target, strides)),
    ]
    return ViewExplanation("\n".join(lines), target, strides)


def why_no_view(layout: Layout, shape: Shape) -> str:
    """In one clause. Empty if there is a view, or if the shape is of another size."""
    rule = view_strides(layout, shape) if math.prod(shape) == layout.numel else None
    if not isinstance(rule, Unmergeable):
        return ""
    return f"axes {rule.outer} and {rule.inner} cannot merge: {rule.arithmetic(layout)}"


def _resolved(asked: Shape, numel: int) -> Shape | str:
    """`asked` with its -1 filled in, or what is wrong with it."""
    known = math.prod(size for size in asked if size != -1)
    if min(asked, default=0) < -1:
        return f"{min(asked)} is not a size"
    if asked.count(-1) > 1:
        return "only one size can be -1"
    if -1 not in asked:
        mismatch = f"that shape holds {counted(known, 'element')}, and the tensor has {numel:,}"
        return asked if known == numel else mismatch
    if known == 0 and numel == 0:
        return "beside a size of 0, the -1 could stand for any size"
    if known == 0 or numel % known:
        return f"no size fits the -1, because {numel:,} is not a multiple of {known:,}"
    return tuple(numel // known if size == -1 else size for size in asked)


def _derivation(layout: Layout, shape: Shape, strides: Strides) -> list[str]:
    """Each merge and each split that the view makes. Size-1 axes take no part."""
    if layout.numel == 0:
        return ["There are no elements to place, so any empty shape fits."]
    lines = []
    old, new = _boundaries(layout.shape), _boundaries(shape)
    for elements, (outer, inner) in old.items():
        # An axis of the new shape runs across this boundary unless it has the same one.
        if elements not in new:
            lines.append(f"Axes {outer} and {inner} merge: {_chain(layout, outer, inner)}.")
    for elements, (outer, inner) in new.items():
        if elements not in old:
            chain = _chain(Layout(shape, strides), outer, inner)
            lines.append(f"New axes {outer} and {inner} come from a split: {chain}.")
    return lines or ["No axes merge or split, so every axis longer than 1 keeps its stride."]


def _boundaries(shape: Shape) -> dict[int, tuple[int, int]]:
    """Neighbouring axes longer than 1, keyed by how many elements one outer step passes."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    return {math.prod(shape[inner:]): (outer, inner) for outer, inner in itertools.pairwise(axes)}


def _chain(layout: Layout, outer: int, inner: int) -> str:
    return (
        f"stride[{outer}] = size[{inner}] × stride[{inner}] = "
        f"{layout.shape[inner]} × {layout.strides[inner]} = {layout.strides[outer]}"
    )
