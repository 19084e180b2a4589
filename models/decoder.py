"""Write a small ONNX decoder with random weights and a growing cache: python decoder.py OUT.onnx

It is laid out as optimum exports Llama: rotary positions, grouped heads and a causal mask.
"""

import sys

import numpy as np
import onnx

WORDS, WIDTH, HEADS, GROUPS, HEAD, LAYERS, POSITIONS = 96, 64, 4, 2, 16, 2, 128

START = """
    x0 = Gather(words, input_ids)
    cos = Gather(cosines, position_ids)
    sin = Gather(sines, position_ids)
    cos4 = Unsqueeze(cos, one)
    sin4 = Unsqueeze(sin, one)
    batch = Shape<end = 1>(input_ids)
    steps = Shape<start = 1>(input_ids)
    before = Shape<start = 2, end = 3>(past_0_key)
    total = Add(before, steps)
    last = Squeeze(total)
    first = Squeeze(before)
    keys = Range(scalar0, last, scalar1)
    own = Range(first, last, scalar1)
    queries = Unsqueeze(own, one)
    distance = Sub(queries, keys)
    causal = GreaterOrEqual(distance, nearest)
    near = Less(distance, window)
    band = And(causal, near)
    given = Cast<to = 9>(attention_mask)
    given4 = Unsqueeze(given, one_two)
    allowed = And(band, given4)
    mask = Where(allowed, nothing, lowest)
"""
SPLIT = """
    @{0}_flat = MatMul(x#, @{0}_weights)
    @{0}_split = Reshape(@{0}_flat, by_head)
    @{0} = Transpose<perm = [0, 2, 1, 3]>(@{0}_split)
"""
ROTATE = """
    @{0}_low, @{0}_high = Split<axis = 3, num_outputs = 2>(@{0})
    @{0}_minus = Neg(@{0}_high)
    @{0}_turned = Concat<axis = 3>(@{0}_minus, @{0}_low)
    @{0}_cos = Mul(@{0}, cos4)
    @{0}_sin = Mul(@{0}_turned, sin4)
    @{0}_rotated = Add(@{0}_cos, @{0}_sin)
"""
APPEND = """
    present_#_{0} = Concat<axis = 2>(past_#_{0}, @{1})
    @{0}_length = Shape<start = 2, end = 3>(present_#_{0})
    @{0}_once = Unsqueeze(present_#_{0}, two)
    @{0}_wide = Concat<axis = 0>(batch, two, two, @{0}_length, head)
    @{0}_twice = Expand(@{0}_once, @{0}_wide)
    @{0}_shape = Concat<axis = 0>(batch, heads, @{0}_length, head)
    @{0}s = Reshape(@{0}_twice, @{0}_shape)
"""
ATTEND = """
    @columns = Transpose<perm = [0, 1, 3, 2]>(@keys)
    @products = MatMul(@q_rotated, @columns)
    @scaled = Mul(@products, scale)
    @scores = Add(@scaled, mask)
    @shares = Softmax<axis = -1>(@scores)
    @mixed = MatMul(@shares, @values)
    @by_step = Transpose<perm = [0, 2, 1, 3]>(@mixed)
    @merged = Reshape(@by_step, by_step)
"""
PROJECT = """
    @out = MatMul(@merged, @o_weights)
    x$ = Add(x#, @out)
"""
LAYER = "".join(
    [
        *(SPLIT.format(name) for name in "qkv"),
        *(ROTATE.format(name) for name in "qk"),
        APPEND.format("key", "k_rotated"),
        APPEND.format("value", "v"),
        ATTEND,
        PROJECT,
    ]
)


def _constants():
    generator = np.random.default_rng(0)

    def weights(rows, columns):
        return generator.normal(0, rows**-0.5, (rows, columns))

    angles = np.arange(POSITIONS)[:, None] / np.tile(100 ** np.linspace(0, 1, HEAD // 2), 2)
    found = {"words": generator.normal(0, 1, (WORDS, WIDTH)), "last_weights": weights(WIDTH, WORDS)}
    for layer in range(LAYERS):
        for name, heads in zip("qkvo", (HEADS, GROUPS, GROUPS, HEADS)):
            found[f"l{layer}_{name}_weights"] = weights(WIDTH, heads * HEAD)
    found |= {"cosines": np.cos(angles), "sines": np.sin(angles), "scale": HEAD**-0.5}
    found |= {"nothing": 0.0, "lowest": -1e30, "window": 2**20, "nearest": 0}
    found |= {"scalar0": 0, "scalar1": 1, "one": [1], "two": [2], "one_two": [1, 2]}
    found |= {"head": [HEAD], "heads": [HEADS], "by_head": [0, 0, -1, HEAD]}
    return found | {"by_step": [0, 0, WIDTH]}


def decoder(start=START, layer=LAYER, opset=21, **constants):
    """In `layer`, @ is the layer's prefix, # its number and $ the next one's."""
    parts = [f"{n}_{part}" for n in range(LAYERS) for part in ("key", "value")]
    cache = f"float[batch_size, {GROUPS}, past_sequence_length, {HEAD}]"
    layers = (
        layer.replace("@", f"l{n}_").replace("#", str(n)).replace("$", str(n + 1))
        for n in range(LAYERS)
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        decoder (
            int64[batch_size, sequence_length] input_ids,
            int64[batch_size, total] attention_mask,
            int64[batch_size, sequence_length] position_ids,
            {", ".join(f"{cache} past_{part}" for part in parts)}
        ) => (float[?, ?, ?] logits, {", ".join(f"float[?, ?, ?, ?] present_{p}" for p in parts)})
        {{ {start} {"".join(layers)} logits = MatMul(x{LAYERS}, last_weights) }}
    """)
    mask = model.graph.input[1].type.tensor_type
    mask.shape.dim[1].dim_param = "past_sequence_length + sequence_length"
    for name, data in (_constants() | constants).items():
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


if __name__ == "__main__":
    onnx.save(decoder(), sys.argv[1])
