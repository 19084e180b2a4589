"""Build `prefill` and `decode` from a decoder whose cache grows."""

from collections.abc import Callable
from functools import partial

from lowerpy.ir import DType, Graph, TensorType, Value, build, ops
from lowerpy.passes.decoder import attention, positions
from lowerpy.passes.decoder.source import TIME, Call, Decoder


class Entries:
    """What the two entry points share: the source's layers, and its tables by position."""

    def __init__(self, graph: Graph, length: int) -> None:
        self.decoder = decoder = Decoder(graph)
        self.length = length
        spans = [(0, 3), (length // 2, 3), (length - 3, 3), (length - 1, 1)]
        calls = [Call(decoder, *span) for span in spans]
        self.rows = attention.new_rows(decoder, calls[1])
        self.layers = attention.find_layers(decoder, calls)
        # An output that is no content, such as an empty placeholder, tells the caller nothing.
        self.results = [y for y in graph.outputs if y in decoder.content and y not in self.rows]
        around = partial(positions.nodes_around, decoder, layers=self.layers, rows=self.rows)
        positions.require_tokenwise(decoder, around(self.rows.values()), calls[-1], calls[0])
        nodes = around([*self.results, *self.rows.values()])
        self.tables = positions.find_tables(decoder, nodes, calls, length)

    def graph(self, name: str, steps: int, *, results: bool, in_place: bool) -> Graph:
        """An entry point for `steps` tokens. Its cache outputs are the whole caches if they are
        updated `in_place`, and else the new rows.
        """
        decoder = self.decoder
        step = _Step(self, steps, in_place)
        tokens = decoder.argument(decoder.tokens, 0, steps)
        if tokens.dtype is DType.INT64:
            tokens.type = tokens.type.with_dtype(DType.INT32)
        stand_ins: dict[Value, Callable[[Call], Value]] = {
            decoder.tokens: lambda call: build.cast(tokens, decoder.tokens.dtype)
        }
        stand_ins |= {x: partial(step.look_up, table) for x, table in self.tables.items()}
        stand_ins |= {layer.result: partial(step.attend, layer) for layer in self.layers}
        call = Call(decoder, 0, steps, stand_ins)

        others = [x for x in decoder.graph.inputs if x in decoder.content]
        others = [call[x] for x in others if x not in (decoder.tokens, *decoder.presents)]
        outputs = {y: call[y] for y in self.results if results}
        outputs |= {y: step.parts(y, call)[-1] for y in self.rows}
        names = dict(zip(decoder.graph.outputs, decoder.graph.output_names))
        inputs = [tokens, step.position, *others, *step.caches.values()]
        return Graph(inputs, outputs.values(), name, output_names=map(names.__getitem__, outputs))


class _Step:
    """The parts of one entry point that depend on its position."""

    def __init__(self, entries: Entries, steps: int, in_place: bool) -> None:
        decoder, length = entries.decoder, entries.length
        self.rows, self.in_place = entries.rows, in_place
        self.caches = {y: decoder.argument(x, length, 0) for x, y in decoder.presents.items()}
        # onert multiplies six times as fast by a matrix whose rows are the sums' terms.
        values = {layer.values for layer in entries.layers}
        self.turned = set() if in_place else values - {layer.keys for layer in entries.layers}
        for present in self.turned:
            cache = self.caches[present]
            cache.type = build.move_axis(cache, TIME, -1).type
        self.position = Value(TensorType(DType.INT32, (1,)), "position")
        self.corner = build.vector([0, 0, self.position, 0])
        self.places = self.position + build.ints(range(steps))
        slots = build.ints(range(length))
        if not in_place:
            # The slots from the position on are not written yet, so they count as the future.
            slots = build.select(build.less(slots, self.position), slots, 2 * length)
            slots = build.concat([slots, self.places], 0)
        self.distance = build.unsqueeze(self.places, [1]) - slots
        self.written: dict[Value, Value] = {}
        self.biases: dict[bytes, Value] = {}
        self.looked_up: dict[positions.Table, Value] = {}

    def look_up(self, table: positions.Table, call: Call) -> Value:
        if table not in self.looked_up:
            self.looked_up[table] = ops.TensorGather(table.axis)(table.rows, self.places)
        return self.looked_up[table]

    def parts(self, present: Value, call: Call) -> list[Value]:
        """The cache with the new rows in it, or the cache and then those rows."""
        cache, rows = self.caches[present], call[self.rows[present]]
        if present not in self.written:
            if self.in_place:
                rows = ops.TensorUpdateSlice()(cache, rows, self.corner)
            elif present in self.turned:
                rows = build.move_axis(rows, TIME, -1)
            self.written[present] = rows
        return [self.written[present]] if self.in_place else [cache, self.written[present]]

    def attend(self, layer: attention.Layer, call: Call) -> Value:
        query = call[layer.query]
        if (key := layer.bias.tobytes()) not in self.biases:
            self.biases[key] = attention.bias_at(layer.bias, self.distance, query)
        keys, values = self.parts(layer.keys, call), self.parts(layer.values, call)
        y = attention.attend(
            layer, query, keys, values, self.biases[key], layer.values in self.turned
        )
        return build.reshape(y, [*query.shape[:-1], -1])


def joined(prefill: Graph, decode: Graph) -> Graph:
    """One graph that is either entry point, as its last input says, for a runtime that has one.

    It has the shapes of `prefill`, of which `decode` reads and writes the first step.
    """
    inputs = [x.copy() for x in prefill.inputs]
    shapes = {name: y.static_shape for name, y in zip(prefill.output_names, prefill.outputs)}
    tokens, *others = fed = [x.copy() for x in inputs]
    stepped = decode.inline(build.slice_axis(tokens, 1, 0, 1), *others)
    for at, (name, y) in enumerate(zip(decode.output_names, stepped)):
        if name in shapes:
            stepped[at] = build.pad(
                y, [(0, n - own) for n, own in zip(shapes[name], y.static_shape)]
            )
    filled = [
        prefill[name] if name in shapes else build.filled(y.shape, 0, y.dtype)
        for name, y in zip(decode.output_names, stepped)
    ]
    branches = Graph(prefill.inputs, filled, "prefill"), Graph(fed, stepped, "decode")
    flag = Value(TensorType(DType.BOOL, (1,)), "prefill")
    outputs = ops.If(*branches).results(flag, *inputs)
    return Graph([*inputs, flag], outputs, "main", output_names=decode.output_names)
