"""--kv-cache: the entry points against onnxruntime's run of the whole sequence."""

import runpy
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support.onnx_models import on_onnxruntime, parsed
from support.samples import ROOT

import lowerpy
from lowerpy import ops

D = SimpleNamespace(**runpy.run_path(str(ROOT / "models" / "decoder.py")))
EXAMPLE = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "generate_text.py")))
LENGTH = 24
TOKENS = np.random.default_rng(0).integers(0, D.WORDS, LENGTH).tolist()
BOTH = pytest.mark.parametrize("suffix", ["tflite", "circle"])

SCORES = "@scores = Add(@scaled, mask)"
SOFTCAP = """@small = Div(@scaled, cap)
    @bounded = Tanh(@small)
    @capped = Mul(@bounded, cap)
    @scores = Add(@capped, mask)"""
ALIBI = """@places = Cast<to = 1>(keys)
    @bias = Mul(slopes, @places)
    @biased = Add(@scaled, @bias)
    @scores = Add(@biased, mask)"""
STANDARD = """@mixed, present_#_key, present_#_value = Attention(
        @q_rotated, @k_rotated, @v, allowed_in_full, past_#_key, past_#_value)
    @by_step = Transpose<perm = [0, 2, 1, 3]>(@mixed)
    @merged = Reshape(@by_step, by_step)"""
GENAI_START = """x0 = Gather(words, input_ids)
    count = ReduceSum(attention_mask, one)
    wide_last = Sub(count, one)
    last = Cast<to = 6>(wide_last)
    total = Shape<start = 1>(attention_mask)
    wide_longest = Squeeze(total)
    longest = Cast<to = 6>(wide_longest)"""
GENAI = """@q = MatMul(x#, @q_weights)
    @k = MatMul(x#, @k_weights)
    @v = MatMul(x#, @v_weights)
    @merged, present_#_key, present_#_value = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (@q, @k, @v, past_#_key, past_#_value, last, longest, half_cos, half_sin)"""
ANGLES = np.arange(64)[:, None] / np.arange(1, 9)
FORMS = {
    "plain": {},
    "window": {"window": 5},
    "softcap": {"layer": D.LAYER.replace(SCORES, SOFTCAP), "cap": 1.5},
    "alibi": {
        "layer": D.LAYER.replace(SCORES, ALIBI),
        "slopes": np.reshape([0.5, 0.25, 0.125, 0.0625], (4, 1, 1)),
        "window": 9,
    },
    "standard": {
        "start": D.START + "allowed_in_full = Identity(allowed)",
        "layer": D.LAYER[: D.LAYER.index("present_#_key")] + STANDARD + D.PROJECT,
        "opset": 23,
    },
    "genai": {
        "start": GENAI_START,
        "layer": GENAI + D.PROJECT,
        "half_cos": np.cos(ANGLES),
        "half_sin": np.sin(ANGLES),
    },
}


def feeds(tokens):
    empty = np.zeros((1, D.GROUPS, 0, D.HEAD), np.float32)
    ids, positions = np.array([tokens]), np.arange(len(tokens))[None]
    return [ids, np.ones_like(ids), positions, *[empty] * (2 * D.LAYERS)]


@pytest.fixture
def convert(tmp_path):
    def convert(model, suffix="tflite", **options):
        onnx.save(model, source := tmp_path / "decoder.onnx")
        options = {"kv_cache": LENGTH, "prefill": 7} | options
        return lowerpy.convert(source, tmp_path / f"decoder.{suffix}", **options)

    return convert


def logits_after(model, prompt):
    first = EXAMPLE.read_prompt(model, TOKENS[:prompt])
    return np.array([first, *(model.decode(TOKENS[at], at) for at in range(prompt, LENGTH))])


@BOTH
@pytest.mark.parametrize("form", FORMS)
def test_entry_points_give_the_logits_of_the_source(convert, form, suffix):
    source = D.decoder(**FORMS[form])
    expected = on_onnxruntime(source, feeds(TOKENS))[0][0]
    done = convert(source, suffix, verify_each=True)
    assert not done.will_not_run
    model = EXAMPLE.opened(done.destination)
    # Later prompts meet the rows that earlier ones left in the cache.
    for prompt in (1, 11, LENGTH, 8):
        np.testing.assert_allclose(logits_after(model, prompt), expected[prompt - 1 :], atol=2e-4)


@BOTH
@pytest.mark.parametrize("data", [None, [feeds(TOKENS), feeds(TOKENS[::-2])]], ids=["", "data"])
def test_quantized_weights_are_shared(convert, suffix, data):
    source = D.decoder()
    expected = on_onnxruntime(source, feeds(TOKENS))[0][0, 10:]
    done = convert(source, suffix, quantize="w8", data=data)
    error = logits_after(EXAMPLE.opened(done.destination), 11) - expected
    assert 0 < error.std() < 0.05 * expected.std()
    dense = [
        node.inputs[1]
        for node in lowerpy.load(done.destination).all_nodes()
        if isinstance(node.op, ops.FullyConnected)
    ]
    assert not any(w.dtype.is_float for w in dense)
    places = {(w.encoded.raw if w.encoded else w.data).ctypes.data for w in dense}
    assert len(dense) > len(places) == 4 * D.LAYERS + 1


def test_only_the_update_makes_a_cache_and_only_decode_logits(convert):
    model = lowerpy.load(convert(D.decoder()).destination)
    assert [signature.key for signature in model.signatures] == ["decode", "prefill"]
    assert ["logits" in graph.output_names for graph in model.graphs] == [True, False]
    for graph in model.graphs:
        assert all(x.type.is_static for x in graph.values())
        large = [n for n in graph.nodes if n.outputs[0].shape[-2:] == (LENGTH, D.HEAD)]
        assert [node.op for node in large] == [ops.TensorUpdateSlice()] * 2 * D.LAYERS


def test_gpu_has_a_kernel_for_every_operator(convert):
    done = convert(D.decoder(), target="gpu", strict=True)
    assert [note[:12] for note in done.notes] == ["call prefill"]


CHUNKED = D.START.replace(
    "near = Less(distance, window)",
    "inside = Mod(queries, window)\n near = LessOrEqual(distance, inside)",
)
STRETCHED = D.START.replace(
    "cos = Gather(cosines, position_ids)",
    """plain = Gather(cosines, position_ids)
    length = Shape<start = 1>(attention_mask)
    factor = Cast<to = 1>(length)
    cos = Div(plain, factor)""",
)
SUMMED = D.LAYER.replace("x$ = Add(x#, @out)", "x$ = CumSum(@out, scalar1)")


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"nearest": -1}, "is not causal attention"),
        ({"start": CHUNKED, "window": 8}, "depend only on the distance"),
        ({"start": STRETCHED}, "depends on the length of the sequence"),
        ({"layer": SUMMED}, "mixes tokens"),
        ({"layer": D.LAYER.replace("Softmax<axis = -1>", "Relu")}, "other than softmax attention"),
        ({"layer": D.LAYER.replace("(past_#_value, @v)", "(@v, past_#_value)")}, "after it"),
    ],
)
def test_what_a_fixed_cache_would_change_is_refused(convert, form, message):
    with pytest.raises(lowerpy.Unsupported, match=message):
        convert(D.decoder(**form))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kv_cache": 0}, "takes from 8"),
        ({"kv_cache": D.POSITIONS + 1}, "--kv-cache 129: .*out of"),
        ({"prefill": LENGTH}, "--prefill takes from 1 to 23"),
        ({"kv_cache": None}, "--prefill needs --kv-cache"),
        ({"quantize": "int8"}, "goes with"),
    ],
)
def test_bad_options(convert, options, message):
    with pytest.raises(lowerpy.LowerpyError, match=message):
        convert(D.decoder(), **options)


def test_a_model_without_a_cache(convert):
    with pytest.raises(lowerpy.Unsupported, match="has no cache"):
        convert(parsed("g (float[1, n, 4] x) => (float[1, n, 4] y) { y = Relu(x) }"))


@pytest.mark.parametrize("form", ["plain", "genai"])
def test_a_growing_cache_is_announced_on_onert(convert, form):
    for suffix, announced in (("circle", True), ("tflite", False)):
        notes = convert(D.decoder(**FORMS[form]), suffix, kv_cache=None, prefill=None).notes
        assert any("cannot start empty" in note for note in notes) == announced


@BOTH
def test_grouped_heads_fuse_at_dynamic_sizes(convert, suffix):
    source = D.decoder()
    done = convert(source, suffix, kv_cache=None, prefill=None)
    assert sum(step.changes["group_queries"] for step in done.passes) == 2 * D.LAYERS
    generator = np.random.default_rng(0)
    for batch, past, steps in ((1, 3, 1), (2, 1, 4)):
        ids = generator.integers(0, D.WORDS, (batch, steps))
        cache = generator.standard_normal((4, batch, D.GROUPS, past, D.HEAD), np.float32)
        given = [ids, np.ones((batch, past + steps), np.int64), ids, *cache]
        runtime = "litert" if suffix == "tflite" else "onert"
        found = lowerpy.run(done.destination, given, runtime=runtime)["logits"]
        np.testing.assert_allclose(found, on_onnxruntime(source, given)[0], atol=2e-4)


def test_rotary_embeddings_fuse_for_one_token(convert):
    dims = {"batch_size": 1, "sequence_length": 1, "past_sequence_length": 9}
    done = convert(D.decoder(), "circle", kv_cache=None, prefill=None, dims=dims)
    kinds = [node.op.name for node in lowerpy.load(done.destination).main.nodes]
    assert kinds.count("RoPE") == 2 * D.LAYERS
