"""One-op graphs in the forms that tell runtimes apart, at any element type, with fixed or dynamic
shapes.
"""

# ruff: noqa: B008  # Ops are immutable, and defaults bind them to each lambda.

import numpy as np
from support.graphs import model_of

from lowerpy.ir import (
    Activation,
    DType,
    Graph,
    Quantization,
    TensorType,
    Value,
    build,
    constant,
    ops,
    unknown,
)
from lowerpy.ir.build import ints
from lowerpy.ir.ops import ReduceFunc

BY_LABEL = {dtype.label: dtype for dtype in DType}
FLOATS = "f32 f16 qi8 qu8 qi16"
INTEGERS = "i32 i64 i8 u8 i16"
NUMBERS = f"{FLOATS} {INTEGERS}"
EVERY = f"{NUMBERS} bool"
WEIGHTED = f"{FLOATS} f32*qi8"
TYPES = f"{EVERY} f32*qi8".split()
# Axes of these lengths are dynamic unless the mode is "fixed".
STRETCHY = (5, 7, 9, 10)
# onert can hold no tensor of a higher rank, so those occur only inside the graphs.
MAX_INTERFACE_RANK = 6


class Maker:
    """Makes inputs and constants of one element type, and keeps the arrays to feed.

    In mode "resized" the inputs have dynamic axes; in "computed" only the run itself tells their
    shapes. In "cut" they are sliced to a length that is fed, which `emptied` sets to 0.
    """

    def __init__(self, label, mode="fixed"):
        self.label, self.mode = label, mode
        self.is_quantized = label.startswith("q")
        self.dtype = BY_LABEL[label.removeprefix("q").partition("*")[0]]
        self.inputs, self.arrays = [], []
        self.symbols = {size: unknown() for size in STRETCHY if mode != "fixed"}
        self.random = np.random.default_rng(0)

    def quant(self, reach=2.0, zero=5):
        if self.is_quantized:
            middle = 0 if self.dtype is DType.INT16 else zero + 128 * (self.dtype is DType.UINT8)
            return Quantization(reach / 2 ** (self.dtype.bits - 1), middle)

    def like(self, reach, zero=-3):
        """The type of a result that has a scale of its own."""
        return TensorType(self.dtype, None, self.quant(reach, zero))

    def numbers(self, shape, small=False, positive=False, nonzero=False):
        """Integers span their type unless `small`, so that a detour through floats shows."""
        if self.dtype is DType.BOOL:
            return np.array(self.random.random(shape) < 0.5)
        if self.dtype.is_float or self.is_quantized:
            real = self.random.uniform(0.2 * (positive or nonzero), 1.9, shape)
            real = np.array(real if positive else real * self.random.choice([-1, 1], shape))
            return (
                self.quant().quantize(real, self.dtype)
                if self.is_quantized
                else real.astype(self.dtype.numpy)
            )
        low, high = (
            (max(-3, self.dtype.bounds[0]), 3)
            if small
            else (bound // 2 for bound in self.dtype.bounds)
        )
        values = self.random.integers(0 if positive else low, high, shape, endpoint=True)
        values = values >> self.random.integers(0, self.dtype.bits, shape) * (
            self.random.random(shape) < 0.5
        )
        return np.array(
            np.where((values == 0) & (positive or nonzero), 1, values), self.dtype.numpy
        )

    def feed(self, array, quant=None, mode=None):
        mode, array = mode or self.mode, np.asarray(array)
        if array.ndim > MAX_INTERFACE_RANK:
            return build.reshape(self.feed(array.ravel(), quant, "fixed"), array.shape)
        shape = (
            tuple(self.symbols.get(size, size) for size in array.shape)
            if mode != "fixed"
            else array.shape
        )
        if mode == "cut" and shape != array.shape:
            whole, origin = self.feed(array, quant, "fixed"), ints([0] * array.ndim)
            x = ops.TensorSlice()(whole, origin, self.vector(*array.shape))
            self.inputs[-1].name += "_lengths"
            x.type = x.type.with_shape(shape)
            return x
        if mode == "computed" and shape != array.shape:
            x = ops.TensorReshape()(
                self.feed(array.ravel(), quant, "fixed"), self.vector(*array.shape)
            )
            x.type = x.type.with_shape(shape)
            return x
        self.inputs.append(
            Value(TensorType(DType.of(array.dtype), shape, quant), f"x{len(self.inputs)}")
        )
        self.arrays.append(array)
        return self.inputs[-1]

    def __call__(self, *shape, **kind):
        return self.feed(self.numbers(shape, **kind), self.quant())

    def constant(self, *shape, **kind):
        return constant(self.numbers(shape, **kind), self.dtype, self.quant())

    def vector(self, *values):
        return self.feed(np.array(values, np.int32), mode="fixed")

    def indices(self, high, *shape, dtype=np.int32):
        return self.feed(self.random.integers(0, high, shape).astype(dtype))

    def flags(self, *shape):
        return self.feed(self.random.random(shape) < 0.5)

    def linear(self, op, x, *shape, bias=True, per_channel=True, fed=False):
        """`op` on x and weights of `shape`."""
        real, count = self.random.uniform(-1, 1, shape), shape[op.output_axis]
        offsets = self.random.uniform(-1, 1, count)
        if not (self.is_quantized or "*" in self.label):
            scale = 1 if self.dtype.is_float else 4
            w, b = constant(real * scale, self.dtype), constant(offsets * scale, self.dtype)
        else:
            is_unsigned = self.dtype is DType.UINT8
            dtype, steps = (
                (DType.UINT8 if is_unsigned else DType.INT8),
                127 - np.arange(count) % 4 * 10,
            )
            scales = 1 / (steps if per_channel and not is_unsigned else 120)
            quant = Quantization(scales, 125 * is_unsigned, op.output_axis)
            w, b = (
                constant(quant.quantize(real, dtype), dtype, quant),
                constant(offsets, DType.FLOAT32),
            )
            if self.is_quantized:
                wide, quant = (
                    DType.INT64 if self.dtype is DType.INT16 else DType.INT32,
                    quant.scale * x.quant.scale,
                )
                b = constant(Quantization(quant).quantize(offsets, wide), wide, Quantization(quant))
        w = self.feed(w.data, w.quant, "fixed") if fed else w
        return op(x, w, b if bias else None, like=self.like(12))


FORMS = {}


def form(name, types, make):
    assert name not in FORMS, name
    FORMS[name] = (types.split(), make)


def names_for(label):
    return [name for name, (types, _) in FORMS.items() if label in types]


def built(names, label, mode="fixed"):
    """A model of these forms side by side, the arrays to feed it, and each output's form."""
    maker, outputs, owners = Maker(label, mode), [], []
    for name in names:
        results = FORMS[name][1](maker)
        results = results if isinstance(results, tuple) else [results]
        outputs += [build.reshape(y, [-1]) if y.rank > MAX_INTERFACE_RANK else y for y in results]
        owners += [name] * len(results)
    return model_of(maker.inputs, outputs), maker.arrays, owners


def emptied(model, arrays):
    """The arrays for a model in mode "cut", such that each dynamic axis is empty."""
    return [
        array * ~np.isin(array, STRETCHY) if x.name.endswith("_lengths") else array
        for x, array in zip(model.main.inputs, arrays)
    ]


def _shape(rank):
    return (2, 3, 2, 2, 3, 5, 4)[7 - rank :]


def _add_unary():
    floats = [
        ops.EltwiseSin,
        ops.EltwiseCos,
        ops.EltwiseFloor,
        ops.EltwiseCeil,
        ops.EltwiseRound,
        ops.ELU,
    ]
    floats += [
        ops.EltwiseErf,
        ops.HardSwish,
        ops.GELU,
        ops.ReLU6,
        ops.ReLUN1To1,
        ops.ReLU0To1,
        ops.EltwiseExp,
    ]
    for kind in floats:
        form(kind.__name__, FLOATS, lambda t, kind=kind: kind()(t(5, 4), like=t.like(8)))
    for kind in (ops.EltwiseLog, ops.EltwiseSqrt, ops.EltwiseRsqrt):
        form(
            kind.__name__,
            FLOATS,
            lambda t, kind=kind: kind()(t(5, 4, positive=True), like=t.like(4)),
        )
    for kind in (ops.EltwiseAbs, ops.EltwiseNeg, ops.EltwiseSign, ops.ReLU, ops.ZerosLike):
        form(kind.__name__, NUMBERS, lambda t, kind=kind: kind()(t(5, 4)))
    form(
        "EltwiseSquare", NUMBERS, lambda t: ops.EltwiseSquare()(t(5, 4, small=True), like=t.like(4))
    )
    form("ReLU6 of integers", INTEGERS, lambda t: ops.ReLU6()(t(5, 4)))
    form("ReLU rescaled", "qi8 qu8", lambda t: ops.ReLU()(t(5, 4), like=t.like(3)))
    form(
        "EltwiseRound ties",
        "f32",
        lambda t: ops.EltwiseRound()(t.feed(np.arange(-4, 4, 0.5, np.float32))),
    )
    form("EltwiseNot", "bool", lambda t: ops.EltwiseNot()(t(5, 4)))
    form("LeakyReLU", FLOATS, lambda t: ops.LeakyReLU(0.2)(t(5, 4), like=t.like(3)))
    form("LeakyReLU steep", "f32", lambda t: ops.LeakyReLU(1.5)(t(5, 4)))
    form("LeakyReLU negative", "f32 qi8", lambda t: ops.LeakyReLU(-0.5)(t(5, 4)))
    form("GELU approximate", "f32", lambda t: ops.GELU(True)(t(5, 4)))
    form("Tanh", FLOATS, lambda t: ops.Tanh()(t(5, 4), like=t.like(1, 0)))
    form("Sigmoid", FLOATS, lambda t: ops.Sigmoid()(t(5, 4), like=_probability(t)))
    for kind in (ops.Tanh, ops.Sigmoid):
        form(
            f"{kind.__name__} own scale",
            "qi8 qu8 qi16",
            lambda t, kind=kind: kind()(t(5, 4), like=t.like(1.3)),
        )
    for rank in (0, 5, 6, 7):
        for kind in (ops.Tanh, ops.EltwiseAbs, ops.ReLU):
            form(
                f"{kind.__name__} rank {rank}",
                "f32",
                lambda t, kind=kind, rank=rank: kind()(t(*_shape(rank))),
            )
    for label in ("f32", "f16", "i32", "i64", "i8", "u8", "i16", "bool"):
        sources = " ".join({"f32", "f16", "bool", *INTEGERS.split()} - {label})
        cast = ops.Cast(BY_LABEL[label])
        form(
            f"Cast to {label}",
            sources,
            lambda t, cast=cast: cast(t(5, 4, **_castable(t, cast.dtype))),
        )
    for dtype in (DType.UINT32, DType.UINT16, DType.FLOAT64):
        form(
            f"Cast through {dtype.label}",
            "i64",
            lambda t, dtype=dtype: build.cast(
                build.cast(t(5, 4, small=True, positive=True), dtype), DType.INT64
            ),
        )
    form("Dequantize", "qi8 qu8 qi16 f16", lambda t: ops.Dequantize()(t(5, 4)))
    for label in ("qi8", "qu8", "qi16"):
        to = Maker(label).like(3)
        form(
            f"Quantize to {label}",
            "f32 qi8 qu8 qi16",
            lambda t, to=to: ops.Quantize(to.dtype, to.quant)(t(5, 4)),
        )
    by_row = Quantization([0.02, 0.03, 0.04], [0, 2, -3], 1)
    form("Quantize per axis", "f32", lambda t: ops.Quantize(DType.INT8, by_row)(t(5, 3, 4)))
    form(
        "Dequantize per axis",
        "qi8",
        lambda t: ops.Dequantize()(t.feed(t.numbers((2, 3, 4)), by_row)),
    )
    form("TensorReinterpret", "qi8 qu8", lambda t: ops.TensorReinterpret(None)(t(5, 4)))


def _castable(t, dtype):
    is_unsigned_from_float = t.dtype.is_float and dtype is DType.UINT8
    return {"positive": is_unsigned_from_float, "small": dtype is DType.FLOAT16}


def _probability(t):
    return t.like(1) if t.dtype is DType.INT16 else t.like(0.5, -128)


BROADCASTS = {
    "": ((5, 4), (5, 4)),
    " scalars": ((), ()),
    " by scalar": ((2, 5, 4), ()),
    " of scalar": ((), (5, 4)),
    " crosswise": ((2, 1, 5, 1), (3, 1, 4)),
    " rank 5": (_shape(5), _shape(5)),
    " rank 5 crosswise": ((2, 1, 3, 1, 4), (2, 1, 5, 1)),
    " rank 6 crosswise": ((2, 1, 3, 1, 4, 1), (2, 1, 5, 1, 2)),
    " rank 7 by row": (_shape(7), (4,)),
    " rank 7 crosswise": ((2, 1, 3, 1, 2, 1, 2), (2, 1, 5, 1, 2, 1)),
}


def _add_binary():
    def add(kind, types, left=None, right=None, reach=2):
        for name, (a, b) in BROADCASTS.items():

            def make(t, a=a, b=b):
                like = None if issubclass(kind, ops.Comparison) else t.like(reach, 5)
                return kind()(t(*a, **left or {}), t(*b, **right or {}), like=like)

            form(kind.__name__ + name, types, make)

    small, nonzero = {"small": True}, {"nonzero": True}
    for kind in (ops.EltwiseAdd, ops.EltwiseSub):
        add(kind, NUMBERS, reach=4)
    add(ops.EltwiseMul, NUMBERS, right=small | {"positive": False}, reach=4)
    add(ops.EltwiseSquaredDifference, NUMBERS, small, small, 16)
    add(ops.EltwiseDiv, NUMBERS, right=nonzero, reach=10)
    for kind in (ops.EltwiseFloorDiv, ops.EltwiseFloorMod):
        add(kind, f"f32 {INTEGERS}", right=nonzero)
    for kind in (ops.EltwiseMax, ops.EltwiseMin, ops.EltwiseLess, ops.EltwiseGreaterEqual):
        add(kind, NUMBERS)
    add(ops.EltwiseEqual, EVERY, small, small)
    add(ops.EltwisePow, "f32 f16 i32 i64", small | {"positive": True}, small | {"positive": True})
    add(ops.EltwiseAtan2, "f32")
    add(ops.PReLU, "f32 f16 qi8 qu8 i32", small, small, 4)
    add(ops.EltwiseAnd, "bool")
    add(ops.EltwiseOr, "bool")
    add(ops.EltwiseBitXor, INTEGERS)
    add(ops.EltwiseRightShift, INTEGERS, right=small | {"positive": True})
    for kind in (ops.EltwiseNotEqual, ops.EltwiseLessEqual, ops.EltwiseGreater):
        types = EVERY if kind is ops.EltwiseNotEqual else NUMBERS
        form(
            kind.__name__,
            types,
            lambda t, kind=kind: kind()(t(2, 5, 1, small=True), t(4, small=True)),
        )
    for kind in (ops.EltwiseAdd, ops.EltwiseMul, ops.EltwiseDiv, ops.EltwiseMax, ops.PReLU):
        name = f"{kind.__name__} by constant"
        form(
            name,
            "f32 qi8",
            lambda t, kind=kind: kind()(t(2, 5, 3, 4), t.constant(4, nonzero=True), like=t.like(9)),
        )
    for activation in Activation:
        form(
            f"EltwiseSub {activation.name}",
            "f32 qi8",
            lambda t, a=activation: ops.EltwiseSub(activation=a)(t(5, 4), t(4)),
        )
    form(
        "EltwiseAdd RELU6 of integers",
        "i32 i64",
        lambda t: ops.EltwiseAdd(activation=Activation.RELU6)(t(5, 4), t(4)),
    )
    form(
        "EltwisePow by constant",
        "f32 i32 i64",
        lambda t: ops.EltwisePow()(t(5, 4, small=True), constant(3, t.dtype)),
    )
    for name, (a, b) in BROADCASTS.items():
        form(
            f"EltwiseSelect{name}",
            EVERY,
            lambda t, a=a, b=b: ops.EltwiseSelect()(t.flags(*a), t(*b), t(*a)),
        )
    form("EltwiseSelect by row", "f32", lambda t: ops.EltwiseSelect()(t.flags(4), t(4, 4), t(4, 4)))


def _add_reductions():
    places = {
        "": (3, (1,)),
        " last": (2, (1,)),
        " all": (2, (0, 1)),
        " image": (4, (1, 2)),
        " vector": (1, (0,)),
    }
    places |= {
        " rank 5": (5, (1, 3)),
        " rank 6": (6, (0, 2, 4)),
        " rank 7": (7, (1, 5)),
        " nothing": (2, ()),
    }
    for func in ReduceFunc:
        types = (
            "bool"
            if func in (ReduceFunc.ANY, ReduceFunc.ALL)
            else EVERY
            if func.name[0] == "M"
            else NUMBERS
        )
        types = NUMBERS if func is ReduceFunc.MEAN else types
        for name, (rank, axes) in places.items():

            def make(t, op=ops.TensorReduce(axes, func), rank=rank):
                is_sum = op.func in (ReduceFunc.SUM, ReduceFunc.PROD)
                small = op.func in (ReduceFunc.MEAN, ReduceFunc.PROD)
                return op(t(*_shape(rank), small=small), like=t.like(12) if is_sum else None)

            form(f"TensorReduce.{func.name}{name}", types, make)
        form(
            f"Reduce.{func.name} dropping",
            types,
            lambda t, f=func: ops.Reduce(f, (1,)).expand(t(2, 3, 5, small=True)),
        )
    form(
        "TensorReduce.MEAN rescaled",
        "qi8 qu8",
        lambda t: ops.TensorReduce((1, 2), ReduceFunc.MEAN)(t(2, 5, 7, 4), like=t.like(0.7)),
    )
    for rank, axis in ((2, 1), (3, 0), (5, 2), (7, 5)):
        shape, name = _shape(rank), f" rank {rank}"
        for func in (ReduceFunc.MAX, ReduceFunc.MIN):
            form(
                f"TensorArgReduce.{func.name}{name}",
                NUMBERS,
                lambda t, op=ops.TensorArgReduce(func, axis), s=shape: op(t(*s)),
            )
        form(
            f"TensorCumSum{name}",
            "f32 f16 i32 i64",
            lambda t, a=axis, s=shape: ops.TensorCumSum(a)(t(*s)),
        )
        form(
            f"TensorSoftmax{name}",
            FLOATS,
            lambda t, a=axis, s=shape: ops.TensorSoftmax(a)(t(*s), like=_probability(t)),
        )
        form(
            f"TensorLogSoftmax{name}",
            "f32 qi8",
            lambda t, a=axis, s=shape: ops.TensorLogSoftmax(a)(t(*s), like=t.like(8, 127)),
        )
    for rank in (1, 3, 4, 5, 6):
        shape, name = _shape(rank), f" last of {rank}"
        form(
            f"TensorSoftmax{name}",
            "f32 qi8 qu8",
            lambda t, s=shape: ops.TensorSoftmax(len(s) - 1, 0.7)(t(*s), like=_probability(t)),
        )
        form(
            f"TensorLogSoftmax{name}",
            "f32",
            lambda t, s=shape: ops.TensorLogSoftmax(len(s) - 1)(t(*s)),
        )
        form(
            f"L2Normalize{name}",
            "f32 qi8 qu8",
            lambda t, s=shape: ops.L2Normalize()(t(*s), like=t.like(1, 0)),
        )
        form(f"RMSNorm{name}", "f32", lambda t, s=shape: ops.RMSNorm(0.1)(t(*s), t.constant(4)))
        form(
            f"LocalResponseNorm{name}",
            "f32",
            lambda t, s=shape: ops.LocalResponseNorm(1, 1.0, 0.5, 0.75)(t(*s)),
        )
    form(
        "L2Normalize zeros",
        "f32",
        lambda t: ops.L2Normalize()(t.feed(np.zeros((2, 4), np.float32))),
    )
    form(
        "TensorSoftmax own scale",
        "qi8 qu8 qi16",
        lambda t: ops.TensorSoftmax(1)(t(5, 4), like=t.like(0.9)),
    )
    form(
        "TensorArgReduce ties",
        "f32 i32",
        lambda t: ops.TensorArgReduce(ReduceFunc.MAX, 1, DType.INT32)(
            t.feed(np.ones((5, 40), t.dtype.numpy))
        ),
    )
    for axes in ((0,), (2,), (1, 2), (1, 3)):
        form(
            f"Reduce dropping {axes} of 4",
            "f32",
            lambda t, axes=axes: ops.Reduce(ReduceFunc.SUM, axes).expand(t(2, 3, 5, 4)),
        )
    form("TensorCumSum backwards", "f32 i32", lambda t: ops.TensorCumSum(1, True, True)(t(3, 7)))
    form("Standardize", "f32 f16", lambda t: ops.Standardize((1, 2), 1e-5)(t(2, 5, 4)))
    form(
        "InstanceNorm",
        "f32",
        lambda t: ops.InstanceNorm(1e-5)(t(2, 5, 3, 4), t.constant(4), t.constant(4)),
    )
    form("RMSNorm one scale", "f32", lambda t: ops.RMSNorm(0.1)(t(2, 5, 4), t.constant(1)))
    for name, shape in (("", (1, 1, 5, 4)), (" one position", (1, 1, 1, 4))):
        form(f"RoPE{name}", "f32", lambda t, s=shape: ops.RoPE()(t(2, 3, 5, 4), t(*s), t(*s)))
    form(
        "RoPE interleaved",
        "f32",
        lambda t: ops.RoPE(True)(t(2, 3, 5, 4), t(1, 1, 1, 4), t(1, 1, 1, 4)),
    )


def _add_saturating():
    """Results that do not fit their quantization, which a kernel has to clamp."""
    for op in (
        ops.TensorReduce((1, 2), ReduceFunc.MEAN),
        ops.TensorReduce((3,), ReduceFunc.MEAN),
        ops.TensorReduce((3,), ReduceFunc.SUM),
        ops.ReLU(),
        ops.HardSwish(),
        ops.LeakyReLU(0.5),
        ops.EltwiseAbs(),
    ):
        form(f"{op} saturating", "qi8 qu8", lambda t, op=op: op(t(2, 2, 2, 4), like=t.like(0.4)))
    for op in (ops.EltwiseAdd(), ops.EltwiseSub(), ops.EltwiseMul(), ops.MatMul()):
        form(f"{op} saturating", "qi8 qu8", lambda t, op=op: op(t(4, 4), t(4, 4), like=t.like(1)))
    for label in ("qi8", "qu8"):
        to = Maker(label).like(0.9)
        form(
            f"Quantize to {label} saturating",
            "f32 qi8 qu8",
            lambda t, to=to: ops.Quantize(to.dtype, to.quant)(t(9, 4)),
        )


def _add_fourier():
    def spectrum(t, shape, lengths):
        return ops.RFFT2D()(t(*shape), ints(lengths))

    for part in (ops.ComplexAbs(), ops.ComplexReal(), ops.ComplexImag()):
        form(
            f"{part.name} of frames",
            "f32",
            lambda t, f=part: f(build.squeeze(spectrum(t, (5, 1, 12), (1, 16)), [1])),
        )
        form(f"{part.name} of images", "f32", lambda t, f=part: f(spectrum(t, (5, 6, 3), (4, 4))))


def _add_moves():
    def ranked(name, make, ranks=(2, 4, 5, 6, 7)):
        for rank in ranks:
            form(
                f"{name} rank {rank}",
                EVERY if rank < 5 else "f32 i64",
                lambda t, r=rank: make(t, _shape(r), r),
            )

    def amounts(rank):
        return ints([(axis % 2, 1) for axis in range(rank)])

    ranked("TensorTranspose", lambda t, s, r: build.transpose(t(*s), range(r)[::-1]))
    ranked("TensorReshape", lambda t, s, r: build.reshape(t(*s), [2, -1]))
    ranked("TensorUnsqueeze", lambda t, s, r: build.unsqueeze(t(*s), [1]))
    ranked("TensorSqueeze", lambda t, s, r: build.squeeze(t(1, *s[1:]), [0]))
    ranked("TensorShape", lambda t, s, r: ops.TensorShape()(t(*s)))
    ranked(
        "TensorConcat",
        lambda t, s, r: build.concat(
            [t(*s), t(*s), t.constant(*s) if t.mode == "fixed" else t(*s)], r - 2
        ),
    )
    ranked("TensorStack", lambda t, s, r: ops.TensorStack(1)(t(*s[1:]), t(*s[1:])))
    ranked("TensorUnstack", lambda t, s, r: ops.TensorUnstack(r - 1, 4).results(t(*s)))
    ranked("TensorSplit", lambda t, s, r: ops.TensorSplit(r - 1, 2).results(t(*s)))
    ranked(
        "TensorSplit unevenly",
        lambda t, s, r: ops.TensorSplit(r - 2, 3).results(t(*s), ints([1, -1, 2])),
    )
    ranked(
        "TensorSlice",
        lambda t, s, r: ops.TensorSlice()(t(*s), ints([1] * r), ints([-1] * (r - 1) + [2])),
    )
    ranked(
        "TensorStridedSlice",
        lambda t, s, r: ops.TensorStridedSlice(1, 2)(
            t(*s), ints([1] * r), ints([9] * r), ints([1] * (r - 1) + [2])
        ),
    )
    ranked(
        "TensorConstantPad",
        lambda t, s, r: ops.TensorConstantPad()(t(*s), amounts(r)),
        (1, 2, 3, 4, 5, 6, 7),
    )
    ranked(
        "TensorConstantPad by value",
        lambda t, s, r: ops.TensorConstantPad()(t(*s), amounts(r), t.constant()),
    )
    ranked("TensorMirrorPad", lambda t, s, r: ops.TensorMirrorPad("reflect")(t(*s), amounts(r)))
    ranked("TensorReverse", lambda t, s, r: ops.TensorReverse((r - 2,))(t(*s)))
    ranked(
        "TensorTile",
        lambda t, s, r: ops.TensorTile()(t(*s), ints([1 + axis % 2 for axis in range(r)])),
    )
    ranked(
        "TensorBroadcast",
        lambda t, s, r: ops.TensorBroadcast()(
            t(*[n if a % 2 else 1 for a, n in enumerate(s)]), ints(s)
        ),
    )
    ranked("TensorGather", lambda t, s, r: ops.TensorGather(r - 2)(t(*s), t.indices(5, 7)))
    ranked("TensorGatherND", lambda t, s, r: ops.TensorGatherND()(t(*s), t.indices(2, 7, 2)))
    ranked(
        "TensorUpdateSlice",
        lambda t, s, r: ops.TensorUpdateSlice()(
            t(*s), t(*s[:-2], 2, 3), t.vector(*[0] * (r - 2), 2, 3)
        ),
    )
    slices = {
        "backwards": ((0, 0), [-1, 3], [-9, 0], [-2, -1]),
        "open backwards": ((3, 3), [0, 0], [0, 0], [-1, 1]),
        "endless": ((0, 0), [1, -3], [2**31 - 1, 2**31 - 1], [1, 1]),
        "endless backwards": ((0, 0), [2**31 - 1, 2], [-(2**31) + 1, -(2**31) + 1], [-1, -1]),
        "from the end": ((0, 0), [-4, 0], [-1, 3], [2, 2]),
        "short": ((0, 0), [1], [3], [1]),
        "index": ((2, 2, 0, 0, 1), [-2, 0], [-1, 0], [1, 1]),
        "last index": ((1, 1, 0, 0, 2), [0, -1], [0, 0], [1, 1]),
        "element": ((0, 0, 0, 0, 3), [1, 2], [2, 3], [1, 1]),
        "ellipsis": ((0, 0, 1), [0, 1], [0, 3], [1, 1]),
        "new axis": ((0, 0, 0, 2), [1, 0, 0], [3, 0, 2], [1, 1, 1]),
    }
    for name, (masks, *bounds) in slices.items():
        form(
            f"TensorStridedSlice {name}",
            "f32",
            lambda t, m=masks, b=bounds: ops.TensorStridedSlice(*m)(t(5, 4), *map(ints, b)),
        )
    form(
        "TensorStridedSlice fed",
        "f32 i64",
        lambda t: ops.TensorStridedSlice()(
            t(5, 4), t.vector(1, -3), t.vector(2**31 - 1, 3), t.vector(2, 1)
        ),
    )
    form(
        "TensorStridedSlice past the end",
        "f32",
        lambda t: build.concat(
            [
                ops.TensorStridedSlice(2, 3)(
                    x := t(5, 4), t.vector(5, 0), ints([0, 0]), ints([1, 1])
                ),
                x,
            ],
            0,
        ),
    )
    form(
        "TensorGather of bytes",
        "u8",
        lambda t: build.cast(ops.TensorGather()(t(5, 4), t.indices(5, 3)), DType.INT32),
    )
    form(
        "TensorSlice fed",
        "f32 i64",
        lambda t: ops.TensorSlice()(t(5, 4), t.vector(1, 2), t.vector(-1, 2)),
    )
    form("TensorSplit fed", "f32", lambda t: ops.TensorSplit(0, 2).results(t(5, 4), t.vector(2, 3)))
    form(
        "TensorConstantPad fed",
        "f32 i32",
        lambda t: ops.TensorConstantPad()(t(5, 4), t.feed(np.int32([[1, 0], [2, 3]])), t()),
    )
    form(
        "TensorMirrorPad fed",
        "f32",
        lambda t: ops.TensorMirrorPad("reflect")(t(5, 4), t.feed(np.int32([[1, 0], [2, 3]]))),
    )
    form(
        "TensorMirrorPad symmetric",
        "f32",
        lambda t: ops.TensorMirrorPad("symmetric")(t(5, 4), ints([[2, 0], [4, 3]])),
    )
    form("TensorTile fed", "f32 i64", lambda t: ops.TensorTile()(t(5, 4), t.vector(2, 3)))
    form(
        "TensorBroadcast fed",
        "f32 i64 bool",
        lambda t: ops.TensorBroadcast()(t(5, 1), t.vector(2, 5, 3)),
    )
    form("TensorBroadcast scalar", "f32 i32", lambda t: ops.TensorBroadcast()(t(), ints([2, 3])))
    form("TensorReshape fed", "f32", lambda t: ops.TensorReshape()(t(5, 4), t.vector(-1, 2, 5)))
    form("TensorReshape to scalar", "f32", lambda t: build.reshape(t(1, 1), []))
    form("TensorSqueeze to scalar", "f32", lambda t: build.squeeze(t(1), [0]))
    form("TensorSqueeze one of two", "f32", lambda t: build.squeeze(t(1, 5, 1), [2]))
    form("TensorStack scalars", "f32 i32", lambda t: ops.TensorStack(0)(t(), t()))
    form("TensorUnstack to scalars", "f32 i32", lambda t: ops.TensorUnstack(0, 2).results(t(2)))
    form("TensorTranspose heads", "f32 qi8", lambda t: build.transpose(t(1, 5, 3, 4), (0, 2, 1, 3)))
    form(
        "TensorTranspose planes", "f32 qi8", lambda t: build.transpose(t(2, 5, 7, 4), (0, 3, 1, 2))
    )
    form("TensorTranspose unit axes", "f32", lambda t: build.transpose(t(1, 5, 1, 4), (2, 3, 0, 1)))
    form(
        "TensorConcat rescaled",
        "qi8 qu8 qi16",
        lambda t: ops.TensorConcat(0)(t(5, 4), t(2, 4), like=t.like(3)),
    )
    form("TensorReverse twice", "f32", lambda t: ops.TensorReverse((0, 2))(t(3, 5, 4)))
    form("TensorReverse neighbours", "f32", lambda t: ops.TensorReverse((1, 2))(t(3, 5, 4)))
    form("TensorShape int64", "f32", lambda t: ops.TensorShape(DType.INT64)(t(5, 4)))
    form("TensorFill", EVERY, lambda t: ops.TensorFill()(t.vector(2, 3), t()))
    form("TensorFill fixed", "f32", lambda t: ops.TensorFill()(ints([2, 3]), t()))
    form(
        "TensorRange",
        "f32 i32 i64 i16",
        lambda t: ops.TensorRange()(*(t.feed(np.array(n, t.dtype.numpy)) for n in (9, -2, -3))),
    )
    form(
        "TensorRange constant",
        "f32 i32",
        lambda t: ops.TensorRange()(
            constant(1, t.dtype), t.feed(np.array(6, t.dtype.numpy)), constant(2, t.dtype)
        ),
    )
    form("TensorGather scalar", "f32 i32", lambda t: ops.TensorGather(1)(t(5, 4), ints(2)))
    form("TensorGather to scalar", "f32 i32", lambda t: ops.TensorGather(0)(t(5), ints(2)))
    form(
        "TensorGather int64",
        "f32 qi8",
        lambda t: ops.TensorGather(0)(t.constant(6, 4), t.indices(6, 2, 5, dtype=np.int64)),
    )
    form(
        "TensorGather deep",
        "f32",
        lambda t: ops.TensorGather(1)(t(2, 6, 4), t.indices(6, 2, 5, 2, 3)),
    )
    form(
        "TensorGather batched",
        "f32 i64",
        lambda t: ops.TensorGather(2, 1)(t(5, 2, 6, 4), t.indices(6, 5, 3)),
    )
    form(
        "TensorGatherND int64",
        "f32",
        lambda t: ops.TensorGatherND()(t(5, 4), t.indices(4, 2, 7, 1, dtype=np.int64)),
    )
    for name, quant in (("", Quantization(0.1)), (" by row", Quantization(np.arange(1, 7) / 10))):
        form(
            f"EmbeddingLookup to floats{name}",
            "f32",
            lambda t, quant=quant: ops.EmbeddingLookup()(
                t.indices(6, 5),
                constant(t.random.integers(-127, 128, (6, 4)), DType.INT8, quant),
                like=t.like(1),
            ),
        )
    form(
        "EmbeddingLookup of 4 bits by row",
        "f32",
        lambda t: ops.EmbeddingLookup()(
            t.indices(6, 5),
            constant(
                t.random.integers(-7, 8, (6, 4)), DType.INT4, Quantization(np.arange(1, 7) / 10)
            ),
            like=t.like(1),
        ),
    )
    form(
        "EmbeddingLookup",
        "f32 qi8 i32",
        lambda t: ops.EmbeddingLookup()(t.indices(6, 5), t.constant(6, 4)),
    )
    form(
        "TensorScatterND",
        "f32 i32 i64 u8",
        lambda t: ops.TensorScatterND()(t.indices(3, 7, 2), t(7, 4), ints([3, 4, 4])),
    )
    form(
        "TensorReverseSequence",
        "f32 i32 i64",
        lambda t: ops.TensorReverseSequence(0, 1)(t(5, 3, 4), t.vector(5, 1, 3)),
    )
    form(
        "TensorNonZero",
        "f32 i32 i64 i8 u8 bool",
        lambda t: ops.TensorNonZero()(t(5, 4, small=True)),
    )
    form(
        "TensorTopK",
        "f32 i32 i64 i8 u8 qi8",
        lambda t: ops.TensorTopK().results(t(2, 5, 9), ints(3)),
    )
    form(
        "TensorTopK ties",
        "f32",
        lambda t: ops.TensorTopK().results(
            t.feed(np.float32([[1, 2, 2, -np.inf, 1, -np.inf]])), ints(6)
        ),
    )
    for name, least in (("", 0.0), (" of none", 9.0)):
        form(
            f"NonMaxSuppression{name}",
            "f32",
            lambda t, least=least: ops.NonMaxSuppression().results(
                t(9, 4), t(9), ints(3), constant(0.2, t.dtype), constant(least, t.dtype)
            ),
        )
    form("TensorTopK fed", "f32", lambda t: ops.TensorTopK().results(t(5, 9), t.feed(np.int32(3))))
    for axis in (0, 2):
        form(
            f"TensorOneHot {axis}",
            "f32 i32 i64 u8 bool",
            lambda t, a=axis: ops.TensorOneHot(a)(
                t.indices(6, 5, 3), ints(4), t.constant(), t.constant()
            ),
        )
    form(
        "TensorOneHot fed",
        "f32",
        lambda t: ops.TensorOneHot(1)(
            t.indices(4, 5, dtype=np.int64), t.feed(np.int32(4)), t(), t()
        ),
    )
    for kind, shape in ((ops.DepthToSpace, (2, 5, 3, 12)), (ops.SpaceToDepth, (5, 4, 6, 3))):
        form(kind.__name__, EVERY, lambda t, kind=kind, s=shape: kind(2)(t(*s)))
    form(
        "SpaceToBatch",
        "f32 qi8 qu8 i32",
        lambda t: ops.SpaceToBatch((2, 3))(t(2, 3, 4, 2), ints([[1, 0], [1, 1]])),
    )
    form("SpaceToBatch rank 3", "f32", lambda t: ops.SpaceToBatch((2,))(t(5, 3, 2), ints([[1, 0]])))
    form(
        "BatchToSpace",
        "f32 qi8 qu8 i32",
        lambda t: ops.BatchToSpace((2, 3))(t(12, 5, 4, 2), ints([[1, 0], [1, 1]])),
    )
    form("BatchToSpace rank 3", "f32", lambda t: ops.BatchToSpace((2,))(t(4, 5, 2), ints([[1, 0]])))


def _add_spatial():
    windows = {
        "": {},
        " same": {"padding": "same", "stride": (2, 2), "activation": Activation.RELU6},
        " uneven strides": {"padding": "same", "stride": (1, 2)},
        " dilated": {"padding": "same", "dilation": (2, 3)},
        " dilated and strided": {"dilation": (2, 1), "stride": (2, 2)},
        " padded": {"padding": ((2, 0), (1, 1)), "stride": (2, 1)},
        " centred": {"padding": ((1, 1), (0, 1))},
    }
    for name, options in windows.items():
        for kind, shape in (
            (ops.Conv2D, (6, 3, 2, 4)),
            (ops.DepthwiseConv2D, (1, 3, 2, 4)),
            (ops.TransposedConv2D, (6, 3, 2, 4)),
        ):
            form(
                kind.__name__ + name,
                WEIGHTED,
                lambda t, op=kind(**options), s=shape: t.linear(op, t(2, 7, 9, 4), *s),
            )
        for kind in (ops.MaxPool2D, ops.AvgPool2D, ops.L2Pool2D):
            types = f"{FLOATS} i8 u8" if kind is ops.MaxPool2D else FLOATS
            form(
                kind.__name__ + name, types, lambda t, op=kind((3, 2), **options): op(t(2, 7, 9, 4))
            )
    linears = {
        "Conv2D pointwise": (ops.Conv2D(), (6, 1, 1, 4)),
        "Conv2D pointwise strided": (ops.Conv2D(stride=(2, 2)), (6, 1, 1, 4)),
        "Conv2D whole": (ops.Conv2D(), (6, 7, 9, 4)),
        "Conv2D whole same": (ops.Conv2D(padding="same"), (6, 7, 9, 4)),
        "Conv2D grouped": (ops.Conv2D(padding="same"), (6, 3, 3, 2)),
        "Conv2D as depthwise": (ops.Conv2D(), (8, 3, 3, 1)),
        "Conv2D tanh": (ops.Conv2D(activation=Activation.TANH), (6, 1, 1, 4)),
        "DepthwiseConv2D multiplied": (ops.DepthwiseConv2D(padding="same"), (1, 3, 3, 12)),
        "DepthwiseConv2D square": (
            ops.DepthwiseConv2D(padding="same", stride=(2, 2)),
            (1, 3, 3, 4),
        ),
        "TransposedConv2D doubling": (ops.TransposedConv2D(stride=(2, 2)), (3, 2, 2, 4)),
        "TransposedConv2D overlapping": (
            ops.TransposedConv2D(stride=(2, 2), padding=((1, 1), (1, 1))),
            (3, 4, 4, 4),
        ),
        "TransposedConv2D sparse": (
            ops.TransposedConv2D(stride=(3, 3), padding=((0, -2), (1, -1))),
            (3, 2, 1, 4),
        ),
    }
    for name, (op, shape) in linears.items():
        form(name, WEIGHTED, lambda t, op=op, s=shape: t.linear(op, t(2, 7, 9, 4), *s))
    for op, shape in (
        (ops.Conv2D(), (6, 3, 2, 4)),
        (ops.DepthwiseConv2D(), (1, 3, 2, 4)),
        (ops.TransposedConv2D(), (6, 3, 2, 4)),
        (ops.FullyConnected(), (6, 4)),
    ):
        for name, options in (
            {"no bias": {"bias": False}, "one scale": {"per_channel": False}, "fed": {"fed": True}}
        ).items():
            form(
                f"{op.name} {name}",
                WEIGHTED,
                lambda t, op=op, s=shape, o=options: t.linear(op, t(2, 7, 9, 4), *s, **o),
            )
    for op, shape in (
        (ops.Conv2D(padding="same"), (6, 3, 2, 4)),
        (ops.DepthwiseConv2D(), (1, 3, 2, 4)),
    ):
        for each in (True, False):
            form(
                f"{op.name} one image {each}",
                WEIGHTED,
                lambda t, op=op, s=shape, each=each: t.linear(
                    op, t(1, 7, 9, 4), *s, per_channel=each
                ),
            )
    for window in ((1, 2), (2, 2), (2, 3), (3, 3)):
        form(
            f"Conv2D same on {window}",
            "f32 qi8 qu8",
            lambda t, k=window: t.linear(ops.Conv2D(padding="same"), t(2, *k, 4), 6, *k, 4),
        )

    def four_bits(t):
        quant = Quantization([0.1, 0.2], 0, 0)
        return ops.FullyConnected()(
            t(5, 32), constant(t.random.integers(-7, 8, (2, 32)), DType.INT4, quant)
        )

    form("FullyConnected of four bits", "f32*qi8", four_bits)
    form("Conv2D of integers", "i32", lambda t: t.linear(ops.Conv2D(), t(2, 5, 5, 4), 6, 3, 2, 4))
    for name, options in {
        "": {},
        " same": {"padding": "same", "stride": (2, 1, 2)},
        " padded": {"padding": ((1, 0), (0, 1), (1, 1)), "dilation": (2, 1, 1)},
    }.items():
        form(
            f"Conv3D{name}",
            "f32 qi8",
            lambda t, o=options: t.linear(ops.Conv3D(**o), t(2, 5, 4, 7, 3), 2, 3, 2, 3, 4),
        )
        form(
            f"TransposedConv3D{name}",
            "f32",
            lambda t, o=options: t.linear(
                ops.TransposedConv3D(**o), t(2, 5, 4, 7, 3), 2, 3, 2, 4, 3
            ),
        )
    form(
        "FullyConnected",
        f"{WEIGHTED} i32",
        lambda t: t.linear(ops.FullyConnected(activation=Activation.RELU), t(5, 16), 6, 16),
    )
    form(
        "FullyConnected refolded",
        WEIGHTED,
        lambda t: t.linear(ops.FullyConnected(), t(5, 3, 2), 4, 6),
    )
    for rank in (1, 2, 3, 5, 7):
        form(
            f"FullyConnected rank {rank}",
            WEIGHTED,
            lambda t, r=rank: t.linear(
                ops.FullyConnected(True), t(*_shape(r)), 6, 4, per_channel=False
            ),
        )
    products = {
        "": ((5, 4), (4, 3)),
        " batched": ((2, 3, 5, 4), (2, 3, 4, 7)),
        " shared": ((2, 5, 4), (4, 3)),
    }
    products |= {
        " crosswise": ((2, 1, 5, 4), (3, 4, 2)),
        " rank 5": ((2, 1, 3, 5, 4), (2, 1, 4, 3)),
        " rank 7": (_shape(7), (2, 1, 4, 3)),
    }
    for name, (a, b) in products.items():
        form(
            f"MatMul{name}",
            f"{FLOATS} i32 i64",
            lambda t, a=a, b=b: ops.MatMul()(t(*a), t(*b, small=True), like=t.like(9)),
        )
    for flags in ((True, False), (False, True), (True, True)):
        form(
            f"MatMul transposed {flags}",
            "f32 qi8",
            lambda t, f=flags: ops.MatMul(*f)(
                t(2, *(4, 5)[:: 1 if f[0] else -1]),
                t(2, *(3, 4)[:: 1 if f[1] else -1]),
                like=t.like(9),
            ),
        )
    form(
        "Conv2D striding across",
        "f32 qu8",
        lambda t: t.linear(ops.Conv2D(padding="same", stride=(1, 3)), t(5, 6, 6, 4), 6, 3, 3, 4),
    )
    form(
        "MatMul of one transpose",
        "f32",
        lambda t: ops.MatMul()(x := build.transpose(t(4, 2, 4), (1, 0, 2)), x),
    )
    for op, shape in ((ops.Conv2D, (6, 3, 3, 4)), (ops.DepthwiseConv2D, (1, 3, 3, 4))):
        same = op(padding="same", stride=(2, 2))
        form(
            f"{op.__name__} halving",
            "f32 qi8",
            lambda t, op=same, s=shape: t.linear(op, t(1, 10, 10, 4), *s),
        )
    for op in (ops.MaxPool2D, ops.AvgPool2D):
        form(
            f"{op.__name__} halving",
            "f32 qi8",
            lambda t, op=op: op((3, 3), padding="same", stride=(2, 2))(t(1, 10, 10, 4)),
        )
    form(
        "MatMul by constant",
        "f32 qi8 qu8",
        lambda t: ops.MatMul()(t(2, 5, 4), t.constant(4, 3), like=t.like(9)),
    )
    form(
        "MatMul by constants",
        "f32 qi8",
        lambda t: ops.MatMul()(t(2, 5, 4), t.constant(2, 4, 3), like=t.like(9)),
    )
    form(
        "MatMul of constant",
        "f32 qi8",
        lambda t: ops.MatMul()(t.constant(3, 4), t(2, 4, 5), like=t.like(9)),
    )
    form(
        "MaxPool2D rescaled",
        "qi8 qu8",
        lambda t: ops.MaxPool2D((2, 2))(t(2, 7, 9, 4), like=t.like(3)),
    )
    for kind in (ops.ResizeNearest, ops.ResizeBilinear):
        for name, flags in {
            "": (False, False),
            " corners": (True, False),
            " centres": (False, True),
        }.items():
            for how, size in {"": (8, 3), " doubled": (10, 14), " to one": (1, 7)}.items():
                types = f"{FLOATS} i32 u8" if kind is ops.ResizeNearest else FLOATS
                form(
                    kind.__name__ + name + how,
                    types,
                    lambda t, op=kind(*flags), s=size: op(t(2, 5, 7, 3), ints(s)),
                )
        form(
            f"{kind.__name__} fed",
            "f32",
            lambda t, kind=kind: kind(False, True)(t(2, 5, 7, 3), t.vector(8, 3)),
        )


def _add_segments():
    def ids(t, *values):
        return t.feed(np.int32(values), mode="fixed")

    for name in ("Sum", "Prod", "Max", "Min"):
        op = getattr(ops, f"UnsortedSegment{name}")()
        form(
            op.name,
            "f32 i32",
            lambda t, op=op: op(t(4, 5, small=True), ids(t, 2, 0, -1, 2), ints(3)),
        )
    form(
        "SegmentSum", "f32 i32", lambda t: ops.SegmentSum()(t(4, 5, small=True), ids(t, 0, 0, 1, 2))
    )
    form("Bucketize", "f32 i32 i64", lambda t: ops.Bucketize((-1.0, 0.5))(t(5, 4, small=True)))
    form("Unique", "f32 i32 i64", lambda t: ops.Unique().results(t(9, small=True)))
    form("MatrixDiag", "f32 i32 i64", lambda t: ops.MatrixDiag()(t(2, 5)))
    form("MatrixSetDiag", "f32 i32 i64", lambda t: ops.MatrixSetDiag()(t(5, 4, 2), t(5, 2)))
    form("FakeQuant", "f32", lambda t: ops.FakeQuant(-1.0, 1.5, 4)(t(5, 4)))
    form("BroadcastArgs", "i32", lambda t: ops.BroadcastArgs()(ids(t, 3, 1), ids(t, 2, 1, 4)))
    form(
        "SparseToDense",
        "f32 i32",
        lambda t: ops.SparseToDense()(ids(t, 4, 1), ints([6]), t(2), t.constant()),
    )
    numbers = [constant(np.float32(number)) for number in (0.5, 0.1, 0.3)]
    form(
        "SoftNonMaxSuppression",
        "f32",
        lambda t: ops.SoftNonMaxSuppression().results(t(9, 4), t(9), ints(4), *numbers),
    )


def _add_control_flow():
    def function(arguments, compute):
        inputs = [Value(x.type) for x in arguments]
        return Graph(inputs, compute(*inputs))

    def branch(t, taken, then, otherwise):
        arguments = [t(5, 4), t(5, 4)]
        op = ops.If(function(arguments, then), function(arguments, otherwise))
        return op.results(t.feed(np.array(taken)), *arguments)

    branches = {
        "": (lambda a, b: [a + b], lambda a, b: [a - b]),
        " handing on": (lambda a, b: [a, a], lambda a, b: [b, a]),
        " of two shapes": (lambda a, b: [a + b], lambda a, b: [build.concat([a, b], 0)]),
        " of shapes": (
            lambda a, b: [ops.TensorShape()(a)],
            lambda a, b: [ops.TensorShape()(b) + 1],
        ),
        " of scalars": (
            lambda a, b: [a, constant(1, a.dtype)],
            lambda a, b: [b, ops.TensorGather()(build.reshape(a, [-1]), ints(0))],
        ),
        " of constants": (
            lambda a, b: [constant([1, 2], a.dtype)],
            lambda a, b: [constant([3, 4], a.dtype)],
        ),
    }
    for name, pair in branches.items():
        for taken in (True, False):
            form(
                f"If{name} {taken}",
                "f32 f16 i64",
                lambda t, taken=taken, pair=pair: branch(t, taken, *pair),
            )

    def misfit(a, b):
        """Only for a dynamic number of rows, and then not for the one that is fed."""
        return [
            a + b if a.type.is_static else build.reshape(build.reshape(a, [-1, 8]) * 2, [-1, 4])
        ]

    form(
        "If with a branch that does not fit",
        "f32",
        lambda t: branch(t, True, lambda a, b: [a - b], misfit),
    )

    def loop(t, rounds, step, grows=False):
        values = [t.feed(np.int32(rounds)), t(5, 4, small=True), t(5, 4, small=True)]
        inner = [
            values[0],
            Value(values[1].type.with_shape([unknown(), 4])) if grows else values[1],
            values[2],
        ]
        condition = function(inner, lambda left, a, b: [ops.EltwiseGreater()(left, ints(0))])
        y = ops.While(
            condition, function(inner, lambda left, a, b: [left - 1, step(a, b), b])
        ).results(*values)[1]
        return y + y

    for rounds in (0, 3):
        form(f"While {rounds}", "f32 f16 i64", lambda t, n=rounds: loop(t, n, lambda a, b: a + b))
        form(
            f"While growing {rounds}",
            "f32",
            lambda t, n=rounds: loop(t, n, lambda a, b: build.concat([a, b], 0), True),
        )

    def reread_by_a_loop(t):
        rounds, x = t.feed(np.int32(2)) + 1, t(5, 4)
        condition = function([rounds, x], lambda left, a: [ops.EltwiseGreater()(left, ints(0))])
        return ops.While(
            condition, function([rounds, x], lambda left, a: [left - 1, a + a])
        ).results(rounds, x)[1]

    form("While on a tensor that is read again", "f32", reread_by_a_loop)

    def leave_early(t):
        values = [ints(0), t(5, 4), constant(True), t.feed(np.int32(4))]
        condition = function(
            values, lambda i, a, more, n: [ops.EltwiseAnd()(ops.EltwiseLess()(i, n), more)]
        )
        body = function(
            values, lambda i, a, more, n: [i + 1, a + a, ops.EltwiseLess()(i, ints(2)), n]
        )
        return ops.While(condition, body).results(*values)[1]

    form("While that leaves early", "f32", leave_early)

    def reread(t):
        x = t(5, 4)
        y = x + x
        return y, ops.Tanh()(ops.Tanh()(ops.Tanh()(y * x) * x) - x) * x

    def reshaped_and_read_again(t):
        x = t(6, 4)
        y = x * x + x
        return build.reshape(build.reshape(y, [24]) * 3, [6, 4]) - y

    form("a tensor that is reshaped and read again", "f32 i32", reshaped_and_read_again)
    form("an output that is read again", "f32", reread)
    form(
        "an output given twice",
        "f32",
        lambda t: (y := (x := t(5, 4)) * x, ops.Tanh()(x + 1) * 2, y),
    )
    form("an input for an output", "f32 i64", lambda t: (x := t(5, 4), x + x))
    form(
        "TensorConcat of empty",
        "f32 i64",
        lambda t: build.concat([t(3, 4), build.slice_axis(t(3, 4), 0, 2, 2)], 0),
    )
    form(
        "TensorReduce of empty",
        "f32",
        lambda t: build.reduce(ReduceFunc.SUM, build.slice_axis(t(3, 4), 0, 2, 2), [0]),
    )
    for func in (ReduceFunc.SUM, ReduceFunc.MAX):
        form(
            f"{func.name} of an empty axis",
            "f32",
            lambda t, func=func: build.reduce(func, build.slice_axis(t(5, 4), 1, 2, 2), [1]),
        )
    form(
        "TensorConstantPad of empty",
        "f32",
        lambda t: build.pad(build.slice_axis(t(5, 4), 1, 2, 2), [(1, 0), (0, 2)], 3),
    )
    form("an empty output", "f32", lambda t: build.slice_axis(t(3, 4), 0, 2, 2))
    form("an empty input", "f32", lambda t: build.reduce(ReduceFunc.MAX, t(2, 0), [1]))
    form(
        "empty at run time",
        "f32",
        lambda t: build.concat(
            [ops.Tanh()(ops.TensorSlice()(x := t(3, 4), ints([0, 0]), t.vector(0, 4))), x], 0
        ),
    )


for _add in (
    _add_unary,
    _add_binary,
    _add_reductions,
    _add_saturating,
    _add_fourier,
    _add_moves,
    _add_spatial,
    _add_segments,
    _add_control_flow,
):
    _add()
