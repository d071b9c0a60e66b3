"""The error that every command and function raises for input that it cannot use."""


class StridewiseError(Exception):
    """Unusable input. The message names the cause and the remedy, so it needs no traceback."""

    def _render_traceback_(self) -> list[str]:
        # IPython prints these lines in place of the stack.
        return str(self).splitlines()
