from click.testing import CliRunner

from lowerpy.cli import main


def ops(*arguments):
    result = CliRunner().invoke(main, ["ops", *arguments])
    assert result.exit_code == 0, result.output
    return result.output


def test_a_target_lists_its_own_kernels():
    onert, litert = ops("--target", "onert"), ops("--target", "litert")
    assert "| RMS_NORM " in onert and "| RMS_NORM " not in litert
    assert "| PRELU " in litert and "| PRELU " not in onert and "PRELU" in onert
