"""Times code and plots measurements."""

import time
from collections.abc import Callable, Mapping, Sequence

import torch

from stridewise.props.figures import COLOURS, new_figure, show_figure

# The width of a plot's legend, and what an entry takes besides its label.
_LEGEND_CHARACTERS, _SAMPLE_CHARACTERS = 92, 8


def best_device() -> torch.device:
    """A GPU if there is one, or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def best_time(function: Callable[[], object], repeats: int = 5) -> float:
    """The fastest of several calls after a warm-up, in milliseconds. It waits for a GPU."""

    def timed() -> float:
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        elif torch.backends.mps.is_available():
            torch.mps.synchronize()
        return (time.perf_counter() - start) * 1000

    timed()
    return min(timed() for _ in range(repeats))


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def plot_bars(
    values: Mapping[str, float], unit: str, title: str = "", *, log: bool = False
) -> None:
    figure = new_figure(6.5, 0.9 + 0.35 * len(values))
    axes = figure.subplots()
    bars = axes.barh(list(values), list(values.values()), color=COLOURS[0], log=log)
    axes.bar_label(bars, [_amount(value) for value in values.values()], padding=3, fontsize=9)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel(unit + (" (log scale)" if log else ""))
    axes.set_title(title, fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    rows = (f"{label}: {_amount(value)} {unit}" for label, value in values.items())
    show_figure(figure, "\n".join(filter(None, [title, *rows])))


def plot_lines(
    x: Sequence[float],
    lines: Mapping[str, Sequence[float]],
    xlabel: str,
    ylabel: str,
    *,
    log: bool = False,
) -> None:
    """With `log`, both axes are logarithmic."""
    figure = new_figure(6.5, 3)
    axes = figure.subplots()
    styles = zip(COLOURS, "os^Dv*", ("-", "--", "-.", ":", "-", "--"), strict=True)
    for (label, y), (colour, marker, dashes) in zip(lines.items(), styles, strict=False):
        axes.plot(x, y, dashes, label=label, color=colour, marker=marker if len(x) < 30 else "")
    scale = "log" if log else "linear"
    axes.set(xlabel=xlabel, ylabel=ylabel, xscale=scale, yscale=scale)
    axes.spines[["top", "right"]].set_visible(False)
    # Outside the axes, where no curve can run through it.
    columns = max(_LEGEND_CHARACTERS // (max(map(len, lines)) + _SAMPLE_CHARACTERS), 1)
    figure.legend(loc="outside upper left", ncols=columns, frameon=False, fontsize=9)
    show_figure(figure, f"[plot of {ylabel} against {xlabel}: {', '.join(lines)}]")
