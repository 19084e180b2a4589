from pathlib import Path

from click.testing import CliRunner

from lowerpy.cli import main

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def ops(*arguments):
    result = CliRunner().invoke(main, ["ops", *arguments])
    assert result.exit_code == 0, result.output
    return result.output


def test_the_page_is_current():
    assert PAGE.read_text() == ops(), "run `lowerpy ops > docs/operators.md`"


def test_a_target_lists_its_own_kernels():
    onert, litert = ops("--target", "onert"), ops("--target", "litert")
    assert "| RMS_NORM " in onert and "| RMS_NORM " not in litert
    assert "| PRELU " in litert and "| PRELU " not in onert and "PRELU" in onert
