import numpy as np
import pytest
from support.flat import run_file, written
from support.graphs import f32, model_of, on_runtime

import lowerpy
from lowerpy.ir import build, ops


@pytest.mark.parametrize(
    ("kind", "moments"), [(ops.RandomUniform, (0.5, 12**-0.5)), (ops.RandomNormal, (0, 1))]
)
def test_onert_draws_new_numbers_from_the_state(tmp_path, kind, moments):
    x, path = f32(None, 100), tmp_path / "a.circle"
    model = model_of([x], [kind()(ops.TensorShape()(x))])
    assert "--state io" in " ".join(lowerpy.convert(model, path, strict=True).notes)
    (counter,) = lowerpy.convert(model, path, state="io", strict=True).state.values()
    draws = []
    for rows in (300, 200):
        y, counter = run_file(path.read_bytes(), [np.zeros((rows, 100), "f"), counter], "onert")
        assert y.shape == (rows, 100)
        assert (y.mean(), y.std()) == pytest.approx(moments, abs=0.03)
        draws.append(y.ravel())
    assert len(np.intersect1d(*draws)) < 400
    # The tables' lengths leave no echo.
    spectrum = np.fft.rfft(draws[0] - draws[0].mean())
    echoes = np.fft.irfft(abs(spectrum) ** 2)
    assert abs(echoes[1:] / echoes[0]).max() < 0.04


def test_multinomial_keeps_its_probabilities():
    x, logits = f32(1, 4), np.log(np.float32([[0.2, 1e-30, 0.5, 0.3]]))
    model = model_of([x], [ops.Multinomial(1, 2)(x, build.ints(5000))])
    runs = run_file(written(model), [logits]), on_runtime("onert", model, [logits], strict=True)
    for (y,) in (*runs, lowerpy.run(model, [logits]).values()):
        assert np.bincount(y[0]) / 5000 == pytest.approx([0.2, 0, 0.5, 0.3], abs=0.03)
