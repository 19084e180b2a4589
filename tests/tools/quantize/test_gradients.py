import numpy as np
import pytest
from support.graphs import f32, interpret, model_of, weights
from support.quantizing import samples

from lowerpy.ir import Activation, build, constant, ops
from lowerpy.tools.data import Sample
from lowerpy.tools.quantize.gradients import trace
from lowerpy.tools.quantize.observe import observe

FUNCTIONS = {
    "grouped": lambda x: ops.Conv2D(stride=(2, 1), dilation=(1, 2), padding="same")(
        x, weights(6, 3, 2, 2)
    ),
    "depthwise": lambda x: ops.DepthwiseConv2D(activation=Activation.RELU)(x, weights(1, 3, 3, 4)),
    "multiplier": lambda x: ops.DepthwiseConv2D(padding=((0, 2), (1, 0)))(x, weights(1, 3, 3, 8)),
    "transposed": lambda x: ops.TransposedConv2D(stride=(2, 2), padding="same")(
        x, weights(3, 3, 3, 4)
    ),
    "pools": lambda x: ops.AvgPool2D((2, 2))(ops.MaxPool2D((2, 2), stride=(2, 2))(x)),
    "resize": lambda x: ops.ResizeBilinear(half_pixel_centers=True)(x, constant(np.int32([9, 4]))),
    "moves": lambda x: build.concat([build.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)]), x], 2),
    "attention": lambda x: ops.MatMul()(
        ops.TensorSoftmax(3)(ops.MatMul(transpose_b=True)(x, x)), x
    ),
    "norm": lambda x: ops.FullyConnected()(
        ops.GELU()(ops.Standardize((1, 2), 1e-5)(x)), weights(3, 4)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_agree_with_differences(name):
    x = f32(1, 6, 7, 4)
    model = model_of([x], [y := FUNCTIONS[name](x)])
    (array,), found = samples(model, 1)[0], {}
    data = [Sample("", 0, [array])]
    trace(model, data, observe(model, data).seen, lambda graph, arrays, own: found.update(own))
    step = found[x] * 1e-3 / abs(found[x]).max()
    after, before = (interpret(model, [array + sign * step])[0] for sign in (1, -1))
    assert np.vdot(found[x], step) == pytest.approx(np.vdot(found[y], after - before) / 2, rel=0.02)
