"""Walk a model's graphs, and turn each node into steps of a program."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lowerpy.errors import Unsupported, within
from lowerpy.exporters.cpp import elementwise
from lowerpy.exporters.native import folder, loops
from lowerpy.exporters.native.memory import View
from lowerpy.exporters.native.program import Options, Program
from lowerpy.ir import DType, Graph, Model, Node, Value
from lowerpy.passes.rules import Rule, rewrite

# The op classes, and a function from the generator, the node and a view of each operand to a view,
# or a list of them, of the results. It returns None to leave the node to the next function that
# takes it.
Lowering = tuple[Any, Callable[..., View | list[View] | None]]


class Backend(NamedTuple):
    """`rules` prepare each graph in turn, and `kernels` are the folders of C++ files."""

    lowerings: Sequence[Lowering]
    rules: Sequence[Rule]
    kernels: Sequence[Path]

    def write(self, model: Model, destination: Path, options: Options) -> folder.Sizes:
        """Write the project for the main graph of a model that fits the back end's target.

        It is changed.
        """
        return folder.write(*self._generate(model, options), self.kernels, destination)

    def arena(self, model: Model, options: Options) -> int:
        """The bytes that `write` would plan. The model is not changed."""
        program, _, outputs = self._generate(model.copy(), options)
        return folder.plan(program, outputs).arena

    def _generate(
        self, model: Model, options: Options
    ) -> tuple[Program, folder.Interface, folder.Interface]:
        for graph in model.all_graphs():
            for rule in self.rules:
                rewrite(graph, [rule])
        main = model.main
        results = [y for node in model.all_nodes() for y in node.outputs if y.quant]
        largest = max((math.prod(y.static_shape) * y.dtype.bits // 8 for y in results), default=0)
        generator = Generator(self.lowerings, options, largest)
        inputs = [generator.like(x, "input") for x in main.inputs]
        outputs = [generator.as_output(y) for y in generator.lower(main, inputs)]
        named_inputs = [(x.name, view, x.quant) for x, view in zip(main.inputs, inputs)]
        named_outputs = list(zip(main.output_names, outputs, (y.quant for y in main.outputs)))
        return generator, named_inputs, named_outputs


class Generator(Program):
    def __init__(self, lowerings: Sequence[Lowering], options: Options, largest: int) -> None:
        super().__init__(options, largest)
        self.lowerings = lowerings

    def lower(self, graph: Graph, arguments: Sequence[View]) -> list[View]:
        """Add the steps of a graph, and return its outputs."""
        views = dict(zip(graph.inputs, arguments, strict=True))
        for x, view in views.items():
            if x.type.shape != view.shape and x.dtype is not DType.RESOURCE:
                raise Unsupported(f"a subgraph's input {x} is given the shape {list(view.shape)}")

        def read(x: Value) -> View:
            if x.is_variable:
                return self._variable(x)
            return views[x] if x in views else self.constant(x.data, x)

        for group in elementwise.groups(graph):
            node, start = group[-1], len(self.steps)
            with within(node):
                views.update(zip(node.outputs, self._lower_group(group, read), strict=True))
            if len(self.steps) > start:
                name = (
                    node.origin.name if node.origin else "".join(y.name for y in node.outputs[:1])
                )
                self.remarks[start] = (
                    f"{name}: {' '.join(member.op.name for member in group)}".lstrip(": ")
                )
        return [read(y) for y in graph.outputs]

    def _variable(self, x: Value) -> View:
        """A layer's state. It starts as the real number 0."""
        view = self.state(x, x.dtype, x.static_shape)
        if x.quant and x.quant.zero_point.any():
            with self.once((x, "filled")):
                self.call("scalar.h", "std::fill_n", view, view.size, x.quant.zero_point.item())
        return view

    def _lower_group(self, group: Sequence[Node], read: Callable[[Value], View]) -> list[View]:
        node = group[-1]
        if not node.op.has_effects and not any(y.size for y in node.outputs):
            return [self.like(y) for y in node.outputs]
        for kinds, lowering in self.lowerings if len(group) == 1 else ():
            if isinstance(node.op, kinds):
                results = lowering(self, node, *(x and read(x) for x in node.inputs))
                if results is not None:
                    return [results] if isinstance(results, View) else results
        if elementwise.takes(node):
            return [elementwise.lower(self, group, read)]
        raise Unsupported("the C++ back end has no code for this operator")

    def as_output(self, y: View) -> View:
        if y.buffer.role not in ("temporary", "output") or not y.is_whole:
            y = loops.copy(self, y)
        y.buffer.role = "output"
        return y
