"""Generate text with a decoder that was converted with --kv-cache, on LiteRT or on onert.

python generate_text.py MODEL.tflite|MODEL.circle tokenizer.json "Once upon a time"
"""

import sys

import numpy as np


class OnLiteRT:
    """Each cache is one buffer, which both signatures read and write in place."""

    def __init__(self, path, options=None):
        from ai_edge_litert.compiled_model import CompiledModel

        self.model = model = CompiledModel.from_file(str(path), options=options)
        self.inputs, self.outputs, caches = {}, {}, []
        for key in ("decode", "prefill"):
            details = model.get_input_tensor_details(key)
            inputs = {name: model.create_input_buffer_by_name(key, name) for name in details}
            self.inputs[key] = inputs
        signatures = model.get_signature_list()
        # The caches are the last inputs, in the order of prefill's outputs.
        self.tokens, *others = signatures["prefill"]["inputs"]
        presents = signatures["prefill"]["outputs"]
        pasts = others[-len(presents) :]
        self.logits = signatures["decode"]["outputs"][0]
        self.steps, self.length = details[self.tokens]["shape"][1], details[pasts[0]]["shape"][2]
        for name in pasts:
            caches.append(self.inputs["decode"][name])
            caches[-1].write(np.zeros(details[name]["shape"], np.float32))
            self.inputs["prefill"][name] = caches[-1]
        self.outputs = {key: dict(zip(presents, caches)) for key in self.inputs}
        self.outputs["decode"][self.logits] = model.create_output_buffer_by_name(
            "decode", self.logits
        )
        self.vocabulary = model.get_output_tensor_details("decode")[self.logits]["shape"][-1]

    def _run(self, key, tokens, position):
        self.inputs[key][self.tokens].write(np.array([tokens], np.int32))
        self.inputs[key]["position"].write(np.array([position], np.int32))
        self.model.run_by_name(key, self.inputs[key], self.outputs[key])

    def prefill(self, tokens, position):
        self._run("prefill", tokens, position)

    def decode(self, token, position):
        self._run("decode", [token], position)
        return np.array(self.outputs["decode"][self.logits].read(self.vocabulary, np.float32))


class OnOnert:
    """One graph, whose last input chooses the entry point. It returns the caches' new rows."""

    def __init__(self, path):
        from onert.native import libnnfw_api_pybind as onert

        self.session = session = onert.infer.nnfw_session(str(path), "cpu")
        session.set_prepare_config(onert.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        session.prepare()
        inputs = map(session.input_tensorinfo, range(session.input_size()))
        # onert borrows these arrays and does not copy them.
        self.inputs = [np.zeros(info.dims, info.dtype) for info in inputs]
        self.steps, self.length = self.inputs[0].shape[1], self.inputs[2].shape[2]

    def _run(self, tokens, position, prefill):
        ids, start, *caches, flag = self.inputs
        ids[0, : len(tokens)], start[0], flag[0] = tokens, position, prefill
        for index, array in enumerate(self.inputs):
            self.session.set_input(index, array)
        self.session.run()
        logits, *rows = map(self.session.get_output, range(self.session.output_size()))
        for cache, new in zip(caches, rows):
            if cache.shape[2] == new.shape[2]:  # Values have their positions last.
                cache, new = cache.swapaxes(2, 3), new.swapaxes(2, 3)
            cache[:, :, position : position + len(tokens)] = new[:, :, : len(tokens)]
        return np.array(logits).ravel()

    def prefill(self, tokens, position):
        self._run(tokens, position, True)

    def decode(self, token, position):
        return self._run([token], position, False)


def opened(path):
    return OnLiteRT(path) if str(path).endswith(".tflite") else OnOnert(path)


def read_prompt(model, prompt):
    """Put the prompt in the cache, and return the logits after it."""
    if not 0 < len(prompt) <= model.length:
        raise ValueError(f"a prompt has from 1 to {model.length} tokens")
    position, last = 0, len(prompt) - 1
    while position < last and position + model.steps <= model.length:
        chunk = prompt[position : min(position + model.steps, last)]
        # Padding does no harm: its rows are overwritten before anything attends to them.
        model.prefill(chunk + [0] * (model.steps - len(chunk)), position)
        position += len(chunk)
    for at in range(position, last):
        model.decode(prompt[at], at)
    return model.decode(prompt[last], last)


def generate(model, prompt, count):
    """The `count` most likely next tokens, one after the other, or as many as the cache holds."""
    tokens = [int(read_prompt(model, prompt).argmax())]
    for position in range(len(prompt), min(len(prompt) + count - 1, model.length)):
        tokens.append(int(model.decode(tokens[-1], position).argmax()))
    return tokens


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    from tokenizers import Tokenizer

    path, vocabulary, text = sys.argv[1:]
    tokenizer = Tokenizer.from_file(vocabulary)
    print(text + tokenizer.decode(generate(opened(path), tokenizer.encode(text).ids, 64)))
