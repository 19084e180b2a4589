"""Decoders with --kv-cache against onnxruntime: CPU time for a token, size and closeness.

    python benchmarks/decoders.py chat MODEL.onnx PASSAGES.json [MODE...]
    python benchmarks/decoders.py whisper decoder_model_merged.onnx

MODEL is optimum's export of a text model, and PASSAGES a list of lists of its token ids. A MODE is
float, w8 or w4. Everything runs on one thread.
"""

import json
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import lowerpy

os.environ["NUM_THREADS"] = "1"
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate_text.py"))
CACHE, PROMPT, SCORED, SAMPLES = 1024, 129, 128, 48


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def timed(function, arguments):
    """The results, and the median of the milliseconds that each call took."""
    results, times = [], []
    for each in arguments:
        started = time.process_time()
        results.append(function(*each))
        times.append(time.process_time() - started)
    return results, 1000 * np.median(times)


class Reference:
    """The source on onnxruntime, with the example's interface and a cache that grows."""

    def __init__(self, path):
        self.session = session_of(path)
        pasts = [x for x in self.session.get_inputs() if len(x.shape) == 4]
        self.cache = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in pasts}

    def feed(self, tokens, position):
        positions = np.arange(position, position + len(tokens))[None]
        mask = np.ones((1, position + len(tokens)), np.int64)
        given = {"input_ids": np.array([tokens]), "attention_mask": mask, "position_ids": positions}
        return {x.name: (given | self.cache)[x.name] for x in self.session.get_inputs()}

    def read(self, tokens, position):
        logits, *cache = self.session.run(None, self.feed(tokens, position))
        self.cache = dict(zip(self.cache, cache))
        return logits[0, -1]

    def decode(self, token, position):
        return self.read([token], position)


def scored(model, read_prompt, tokens):
    """The log-probabilities after each token past the prompt, and the two times."""
    _, prompt = timed(read_prompt, [(tokens[:PROMPT],)])
    logits, token = timed(model.decode, [(tokens[at], at) for at in range(PROMPT, len(tokens))])
    logits = np.array(logits) - np.max(logits, -1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True)), prompt, token


def chat(source, passages, *modes):
    passages = json.loads(Path(passages).read_text())
    tokens = [token for ids in passages[SAMPLES:] for token in ids][: PROMPT + SCORED]
    reference = Reference(source)
    data = [reference.feed(ids[:64], 0) for ids in passages[:SAMPLES]]
    want, prompt, token = scored(reference, lambda ids: reference.read(ids, 0), tokens)
    reference.session = None
    print("| Model | MB | Prompt, ms | Token, ms | KL | Same token |\n|---|---|---|---|---|---|")
    print(f"| onnxruntime | {os.path.getsize(source) / 1e6:.0f} | {prompt:.0f} | {token:.1f} | | |")
    for mode in modes or ["float"]:
        options = {} if mode == "float" else {"quantize": mode, "data": data}
        for suffix in ("tflite", "circle"):
            size, (got, prompt, token) = converted(source, suffix, options, tokens)
            divergence = np.mean(np.sum(np.exp(want) * (want - got), -1))
            same = np.mean(want.argmax(-1) == got.argmax(-1))
            figures = f"{size / 1e6:.0f} | {prompt:.0f} | {token:.1f} | {abs(divergence):.3f}"
            print(f"| {mode} .{suffix} | {figures} | {same:.0%} |", flush=True)


def converted(source, suffix, options, tokens):
    with tempfile.TemporaryDirectory() as folder:
        done = lowerpy.convert(source, f"{folder}/model.{suffix}", kv_cache=CACHE, **options)
        model = EXAMPLE["opened"](done.destination)
        model.prefill([0] * model.steps, 0)  # The first call sets the kernels up.
        return done.size, scored(model, lambda ids: EXAMPLE["read_prompt"](model, ids), tokens)


def whisper(source):
    """One token after 4 to 43 earlier ones, with the inputs copied in as the bindings do."""
    session, generator = session_of(source), np.random.default_rng(0)
    dims = {"batch_size": 1, "decoder_sequence_length": 1, "encoder_sequence_length": 1500}

    def noise(slot, past):
        shape = [n if isinstance(n, int) else dims.get(n, past) for n in slot.shape]
        return generator.standard_normal(shape, np.float32)

    slots = [x for x in session.get_inputs() if x.type == "tensor(float)"]
    first = {x.name: noise(x, 4) for x in slots}
    first |= {"input_ids": np.array([[50]]), "use_cache_branch": np.array([True])}
    growing = [x for x in slots if ".decoder." in x.name]
    feeds = [(first | {x.name: noise(x, past) for x in growing},) for past in range(4, 44)]
    print(f"onnxruntime: {timed(lambda feed: session.run(None, feed), feeds)[1]:.1f} ms")

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.tflite"
        options = {"dims": dims, "fixed_inputs": {"use_cache_branch": True}}
        lowerpy.convert(source, path, **options)
        runner = Interpreter(path, num_threads=1).get_signature_runner()
        read = [({name: feed[name] for name in runner.get_input_details()},) for (feed,) in feeds]
        for label in ("first sentence", "later sentences"):
            print(f"growing cache, {label}: {timed(lambda feed: runner(**feed), read)[1]:.1f} ms")

        options["dims"] = {"encoder_sequence_length": 1500}
        lowerpy.convert(source, path := f"{folder}/fixed.tflite", kv_cache=448, **options)
        model = EXAMPLE["OnLiteRT"](path)
        for name, buffer in model.inputs["decode"].items():
            if ".encoder." in name:
                buffer.write(first[name])
        steps = [(50, past) for past in range(4, 44)]
        print(f"--kv-cache 448: {timed(model.decode, steps)[1]:.1f} ms")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("chat", "whisper"):
        sys.exit(__doc__)
    {"chat": chat, "whisper": whisper}[sys.argv[1]](*sys.argv[2:])
