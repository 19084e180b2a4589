"""Arm Compute Library's NEON layers run under qemu.

The OpenCL ones can only be compiled and linked.
"""

import re

from support import native
from support.graphs import model_of, weights

from lowerpy.ir import ops

LAYERS = {"convolution", "depthwise", "fully_connected", "max_pool", "average_pool", "softmax"}
LAYERS |= {"add", "subtract", "multiply"}


def every_layer():
    pack = native.Pack()
    native.add_windowed(pack, 45)
    for kind in (ops.FullyConnected, ops.TensorSoftmax, ops.Conv2D, ops.MatMul, ops.SequenceLSTM):
        for case in native.examples(kind, 3):
            pack.add(*case)
    a, b = pack.floats(3, 37), pack.floats(3, 37)
    pack.expect(a + b, a - b, a * b, ops.GELU()(a) + weights(37))
    # The library goes wrong on these unless it is handled with care.
    pack.expect(ops.DepthwiseConv2D(stride=(2, 2))(pack.floats(1, 1, 21, 21), weights(1, 1, 1, 21)))
    pack.expect(
        ops.DepthwiseConv2D(padding=((0, 0), (1, 0)))(
            pack.floats(1, 5, 4, 80), weights(1, 2, 2, 80)
        )
    )
    return pack


def test_neon_layers_and_portable_kernels_agree_with_the_interpreter(tmp_path):
    code = every_layer().check(native.arm(tmp_path), calls=2, backend="acl")
    assert set(re.findall(r"acl::(\w+)", code)) == LAYERS
    assert "  convolve(" in code


def test_opencl_layers_link(tmp_path):
    pack, workshop = every_layer(), native.arm(tmp_path, "-DCMAKE_BUILD_TYPE=None")
    workshop.build(model_of(pack.inputs, pack.outputs), backend="acl", acl_device="opencl")
    program = (workshop.binary / "run").read_bytes()
    assert b"CLConvolutionLayer" in program and b"NEConvolutionLayer" not in program
    assert workshop.launch(workshop.params).stderr.endswith(
        "error: this machine has no OpenCL library\n"
    )
