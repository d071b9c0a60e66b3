"""Numbers, sizes and tables as text."""

from collections.abc import Sequence


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_bytes(count: int) -> str:
    """Exact, and with a rounded unit once the digits get hard to read."""
    for power, unit in ((50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB")):
        if count >= 2**power:
            return f"{count:,} bytes ({count / 2**power:.1f} {unit})"
    return counted(count, "byte")


def rounded_bytes(count: float) -> str:
    """For a column or a label, where `in_bytes` is too long."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count:.0f} B"


def value_label(value: complex | None) -> str:
    """A value, short enough for a cell."""
    if value is None:
        return "?"
    if isinstance(value, complex):
        imaginary = value_label(value.imag)
        return f"{value_label(value.real)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    if isinstance(value, int):
        return str(value)
    if 1000 <= abs(value) < 10**7:
        return f"{value:.0f}" if value.is_integer() else f"{value:.1f}"
    return f"{value:.4g}" if 1 <= abs(value) < 1000 else f"{value:.3g}"


def shortened(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 3] + "..."


def table(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Columns two spaces apart. `align` has < or > per column, and its last one repeats."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    align = align.ljust(len(widths), align[-1])
    return [
        "  ".join(f"{cell:{align[i]}{widths[i]}}" for i, cell in enumerate(row)).rstrip()
        for row in rows
    ]


def error_line(kind: type, message: object) -> str:
    """One line, so that nbval can set its wording aside: that changes between torch versions."""
    text = " ".join(str(message).split()).partition(" (Triggered internally")[0]
    return f"{kind.__name__}: {text}"
