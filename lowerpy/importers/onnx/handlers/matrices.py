"""Matrix products and determinants."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from lowerpy.errors import Unsupported
from lowerpy.importers.onnx.handlers import activations
from lowerpy.importers.onnx.operands import in_float32
from lowerpy.importers.onnx.registry import MICROSOFT, handles
from lowerpy.ir import Value, build, dims, ops
from lowerpy.ir.build import equal, flattened, places, total
from lowerpy.ir.op import require

# Expanding by minors takes 2 ** n products.
MAX_DETERMINANT = 6


def with_vectors(product: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """A product of matrices, where NumPy's rules let either operand be a vector."""
    y = product(build.with_rank(a, 2), build.unsqueeze(b, [1]) if b.rank == 1 else b)
    return build.squeeze(y, [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1])


@handles("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return with_vectors(ops.MatMul(), a, b)


@handles("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    op = ops.Gemm(alpha, beta, bool(transA) and a.rank > 1, bool(transB))
    if not a.dtype.is_float and (alpha % 1 or beta % 1):
        raise Unsupported("its integer matrices have a factor that is not whole")
    return with_vectors(lambda a, b: op(a, b, c), a, b)


@handles("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Annotated[Any, gemm],
) -> Value:
    second = activation_beta if activation_gamma is None else activation_gamma
    return activations.named(activation, iter([activation_alpha]), iter([second]))(
        gemm(a, b, c, **attributes)
    )


@handles("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = (
        build.move_axis(x, 0, -2) if moved else x
        for x, moved in ((a, transBatchA), (b, transBatchB))
    )
    return with_vectors(
        ops.Gemm(alpha, 0, bool(transA) and a.rank > 1, bool(transB) and b.rank > 1), a, b
    )


# An operand of Einsum, with a label for each axis. The axes of "..." are numbered from their end.
Labelled = tuple[Value, list[str]]


def _labels(term: str, rank: int) -> list[str]:
    require(
        re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term), f"{term!r} is not a term of an equation"
    )
    before, dots, after = term.partition("...")
    unnamed = rank - len(before + after)
    require(unnamed >= 0 if dots else unnamed == 0, f"the term {term!r} does not fit rank {rank}")
    return [*before, *(f".{n}" for n in reversed(range(unnamed))), *after]


def _summed(x: Value, labels: list[str], needed: Sequence[str]) -> Labelled:
    """Take the diagonal of repeated labels, and sum over those that are not `needed`."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            x = build.select(equal(places(x, first), places(x, axis)), x, 0)
    kept = {labels.index(label): label for label in labels if label in needed}
    return total(x, [axis for axis in range(x.rank) if axis not in kept]), list(kept.values())


def _arranged(x: Value, labels: list[str], wanted: Sequence[str]) -> Value:
    """`x` with its axes as `wanted`; those that it lacks have length 1."""
    x = build.transpose(x, [labels.index(label) for label in wanted if label in labels])
    return build.unsqueeze(x, [axis for axis, label in enumerate(wanted) if label not in labels])


def _contract(left: Labelled, right: Labelled, needed: Sequence[str]) -> Labelled:
    (a, of_a), (b, of_b) = (
        _summed(*left, [*needed, *right[1]]),
        _summed(*right, [*needed, *left[1]]),
    )
    batch = [label for label in of_a if label in of_b and label in needed]
    inner = [label for label in of_a if label in of_b and label not in needed]
    rows, columns = [n for n in of_a if n not in of_b], [n for n in of_b if n not in of_a]
    labels = batch + rows + columns
    sizes = [(a.shape[of_a.index(label)], b.shape[of_b.index(label)]) for label in inner]
    if not inner or any(m != n and 1 in (m, n) for m, n in sizes):
        products = _arranged(a, of_a, labels + inner) * _arranged(b, of_b, labels + inner)
        return total(products, range(len(labels), products.rank)), labels
    a, b, count = (
        _arranged(a, of_a, batch + rows + inner),
        _arranged(b, of_b, batch + inner + columns),
        len(batch),
    )

    def matrices(x: Value, cut: int) -> Value:
        return build.reshape(
            x, [*x.shape[:count], dims.product(x.shape[count:cut]), dims.product(x.shape[cut:])]
        )

    y = ops.MatMul()(matrices(a, count + len(rows)), matrices(b, count + len(inner)))
    shape = [*y.shape[:count], *a.shape[count : count + len(rows)], *b.shape[count + len(inner) :]]
    return build.reshape(y, shape, a, b), labels


@handles("Einsum")
def einsum(*inputs: Value, equation: str) -> Value:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    operands = [
        (x, _labels(term, x.rank)) for x, term in zip(inputs, terms.split(","), strict=True)
    ]
    every = [label for _, labels in operands for label in labels]
    if not arrow:
        result = "..." + "".join(
            sorted(label for label in every if label.isalpha() and every.count(label) == 1)
        )
    unnamed = len({label for label in every if not label.isalpha()}) if "..." in result else 0
    wanted = _labels(result, len(result.replace("...", "")) + unnamed)
    require(
        len(set(wanted)) == len(wanted) and set(wanted) <= set(every),
        f"the result {result!r} is not valid",
    )
    y = operands[0]
    for position, operand in enumerate(operands[1:], 2):
        y = _contract(
            y, operand, [*wanted, *(label for _, labels in operands[position:] for label in labels)]
        )
    return _arranged(*_summed(*y, wanted), wanted)


@handles("Det")
@in_float32
def determinant(x: Value) -> Value:
    size = build.static_size(x, -1)
    require(x.shape[-2] == size > 0, "its matrices are not square")
    if size > MAX_DETERMINANT:
        raise Unsupported(f"matrices of more than {MAX_DETERMINANT} rows are not supported")
    cells = ops.TensorUnstack(x.rank - 2, size * size).results(flattened(x, *range(1, x.rank - 1)))
    # The minors of the first rows, by their columns.
    minors: dict[tuple[int, ...], Value] = {(column,): cells[column] for column in range(size)}
    for row in range(1, size):
        for columns in itertools.combinations(range(size), row + 1):
            terms = (
                cells[row * size + c] * minors[columns[:at] + columns[at + 1 :]]
                for at, c in enumerate(columns)
            )
            minors[columns] = functools.reduce(lambda earlier, term: term - earlier, terms)
    return minors[tuple(range(size))]
