"""Write the loops that copy strided tensors and compute them element by element."""

from collections.abc import Sequence

from lowerpy.exporters.native.memory import View, c_type
from lowerpy.exporters.native.program import Program


def loop(
    program: Program,
    result: View,
    operands: Sequence[View],
    statements: Sequence[str],
    value: str,
    tables: Sequence[View] = (),
) -> None:
    """Set each element of `result` to `value`.

    It and the statements before it call the operands x0, x1... and the tables t0, t1...
    """
    if not result.size:
        return
    views = [result, *(x.broadcast(result.shape) for x in operands)]
    axes = _merged_axes(views)

    def element(pointer: str, position: int) -> str:
        steps = (strides[position] for _, strides in axes)
        terms = [f"i{a}" + f" * {step}" * (step != 1) for a, step in enumerate(steps) if step]
        return f"{pointer}[{' + '.join(terms) or 0}]"

    heads = [f"for (Index i{a} = 0; i{a} < {length}; ++i{a})" for a, (length, _) in enumerate(axes)]
    heads[-1] = f"LOWERPY_INDEPENDENT {heads[-1]} {{"
    reads = [
        f"const {c_type(x.dtype)} x{n} = {element(f'p{n}', n + 1)};" for n, x in enumerate(operands)
    ]
    lines = [*enumerate(heads, 1)]
    lines += [
        (len(axes) + 1, line) for line in (*reads, *statements, f"{element('y', 0)} = {value};")
    ]
    body = "\n".join("  " * depth + line for depth, line in (*lines, (len(axes), "}")))
    parameters = [
        f"{c_type(result.dtype)}* y",
        *(f"const {c_type(x.dtype)}* p{n}" for n, x in enumerate(operands)),
        *(f"const {c_type(x.dtype)}* t{n}" for n, x in enumerate(tables)),
    ]
    name = program.functions.setdefault(
        (", ".join(parameters), body), f"loop{len(program.functions)}"
    )
    program.call("scalar.h", name, *views, *tables)


def _merged_axes(views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """The fewest (length, each view's stride) that visit the elements in order."""
    axes: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if length == 1:
            continue
        if axes and axes[-1][1] == [stride * length for stride in strides]:
            length *= axes.pop()[0]
        axes.append((length, strides))
    return axes or [(1, [0] * len(views))]


def assign(program: Program, result: View, x: View) -> None:
    """Copy `x`, broadcast, into `result`."""
    if result.is_dense and x.is_dense and x.size == result.size:
        program.call("scalar.h", "std::copy_n", x, x.size, result)
    else:
        loop(program, result, [x], [], "x0")


def copy(program: Program, x: View) -> View:
    assign(program, result := program.new(x.dtype, x.shape), x)
    return result


def dense(program: Program, x: View) -> View:
    """`x` in row-major order without gaps, copied if it has to be."""
    return x if x.is_dense else copy(program, x)


def reshape(program: Program, x: View, shape: Sequence[int]) -> View:
    try:
        return x.viewing(x.cells.reshape(shape, copy=False))
    except ValueError:
        x = copy(program, x)
        return x.viewing(x.cells.reshape(shape))
