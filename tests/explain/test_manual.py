import doctest
import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "seeing-memory.md"


class LibraryLinesMayMove(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        want, got = (re.sub(r"\.py:\d+", ".py", text) for text in (want, got))
        return super().check_output(want, got, optionflags)


def test_the_examples_print_what_the_manual_says():
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL))
    # Doctest would end an output at its first blank line.
    examples = re.sub(r"\n\n(?!>>>)", "\n<BLANKLINE>\n", examples)
    test = doctest.DocTestParser().get_doctest(examples, {}, MANUAL.name, None, 0)
    result = doctest.DocTestRunner(LibraryLinesMayMove()).run(test)
    assert result.attempted and not result.failed
