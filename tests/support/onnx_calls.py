"""Random ONNX nodes of each family, over their attributes, ranks and opsets."""

import numpy as np
from support.onnx_models import MICROSOFT, Call, fed, free

FAMILIES = {}
INT64_MAX = 2**63 - 1


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def one(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.int(0, 1)

    def maybe(self, value):
        return self.one(value, None)

    def shape(self, least=1, most=4, smallest=1):
        return self.ints(self.int(least, most), smallest, 4)

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.random.permutation(rank)[: self.int(1, rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def floats(self, *shape, low=-2, high=2):
        return np.asarray(self.random.uniform(low, high, shape), np.float32)

    def integers(self, shape, low, high, dtype=np.int64):
        return np.asarray(self.random.integers(low, high, shape, endpoint=True), dtype)

    def stored(self, dtype, *shape):
        return self.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.one(size, 1) for size in shape[self.int(0, len(shape)) :]]

    def either(self, array):
        """A constant, or an input of fixed shape."""
        return self.one(array, fed(array))

    def window(self, count, dilated=True):
        """Sizes that a random window fits, the window, and its other attributes."""
        window, auto_pad = (
            self.ints(count, 1, 3),
            self.one(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"),
        )
        dilations = self.ints(count, 1, 2) if dilated and auto_pad in (None, "VALID") else None
        sizes = [(k - 1) * gap + self.int(1, 6) for k, gap in zip(window, dilations or [1] * count)]
        pads = None if auto_pad else [self.int(0, k - 1) for k in window * 2]
        # With a stride past the window, SAME asks for negative padding, on which runtimes disagree.
        strides = [self.int(1, k if auto_pad else 3) for k in window]
        return (
            sizes,
            window,
            {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations},
        )


def family(make):
    FAMILIES[make.__name__] = make
    return make


def _image(d, batch, channels, sizes, attributes):
    """SAME_LOWER, and SAME where the padding counts, need fixed sizes."""
    fixed = attributes.get("auto_pad") == "SAME_LOWER" or (
        attributes.get("auto_pad") and attributes.get("count_include_pad")
    )
    x = d.floats(batch, channels, *sizes, high=d.one(2, -1))
    return fed(x, 0) if fixed else free(x)


@family
def conv(d):
    sizes, window, attributes = d.window(d.one(1, 2, 2, 3))
    group, inputs, outputs = d.ints(3, 1, 3)
    w, bias = d.floats(group * outputs, inputs, *window), d.maybe(d.floats(group * outputs))
    x = _image(d, d.int(1, 2), group * inputs, sizes, attributes)
    if len(sizes) == 3 and group > 1 and attributes["auto_pad"]:
        x = fed(x.array, 0)
    return Call(
        "Conv", [x, d.one(w, w, fed(w)), bias], attributes | {"group": group}, d.one(7, 11, 22)
    )


@family
def conv_transpose(d):
    sizes, window, attributes = d.window(d.one(1, 2, 2, 3))
    sizes = [size + 2 for size in sizes]
    group, inputs, outputs = d.one(1, 1, 2, 3), d.int(1, 3), d.int(1, 3)
    attributes["output_padding"] = d.maybe(
        [d.int(0, stride - 1) for stride in attributes["strides"]]
    )
    x = free(d.floats(d.int(1, 2), group * inputs, *sizes))
    if attributes["auto_pad"] != "VALID" and not d.int(0, 3):
        gaps = attributes["dilations"] or [1] * 3
        full = [
            (n - 1) * s + (k - 1) * g + 1
            for n, s, k, g in zip(sizes, attributes["strides"], window, gaps)
        ]
        attributes |= {"output_shape": [n - d.int(0, 2) for n in full], "pads": None}
        x = fed(x.array, 0)
    w, bias = d.floats(group * inputs, outputs, *window), d.maybe(d.floats(group * outputs))
    return Call("ConvTranspose", [x, w, bias], attributes | {"group": group}, d.one(11, 22))


@family
def pool(d):
    operator = d.one("MaxPool", "AveragePool", "AveragePool", "LpPool")
    sizes, window, attributes = d.window(d.one(1, 2, 2, 3), dilated=d.flag())
    if attributes["dilations"]:
        sizes = [size + 2 for size in sizes]
    attributes |= {
        "kernel_shape": window,
        "ceil_mode": None if attributes["auto_pad"] else d.flag(),
    }
    attributes |= {
        "AveragePool": {"count_include_pad": d.flag()},
        "LpPool": {"p": d.int(1, 3)},
    }.get(operator, {})
    x = _image(d, d.int(1, 2), d.int(1, 3), sizes, attributes)
    if operator == "LpPool" and attributes["auto_pad"]:
        x = fed(x.array, 0)
    return Call(operator, [x], attributes, d.one(19, 22))


@family
def pool_indices(d):
    sizes, window, attributes = d.window(d.int(1, 3), dilated=False)
    attributes |= {
        "kernel_shape": window,
        "storage_order": d.flag(),
        "ceil_mode": None if attributes["auto_pad"] else d.flag(),
    }
    x = d.floats(2, 2, *sizes).round()
    return Call(
        "MaxPool", [fed(x, 0) if attributes["auto_pad"] else free(x)], attributes, 12, outputs=2
    )


@family
def unpool(d):
    sizes, kernel = d.ints(d.int(1, 3), 1, 3), d.int(2, 3)
    x, window = d.floats(2, 2, *sizes), [kernel] * len(sizes)
    indices = d.integers(x.shape, 0, x.size * kernel ** len(sizes) - 1)
    return Call("MaxUnpool", [free(x), free(indices)], {"kernel_shape": window, "strides": window})


@family
def global_pool(d):
    return Call(
        d.one("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"),
        [free(d.floats(*d.shape(3, 5)))],
        opset=11,
    )


@family
def pad(d):
    shape, mode = (
        d.shape(1, 5, smallest=3),
        d.one("constant", "constant", "edge", "reflect", "wrap"),
    )
    axes = d.maybe(d.axes(len(shape)))
    amounts = d.ints(
        2 * len(axes or shape), d.one(0, 0, -1) if mode in ("constant", "edge") else 0, 2
    )
    x, fill = free(d.floats(*shape)), d.maybe(d.floats())
    if not axes and mode != "wrap" and d.flag():
        return Call("Pad", [x], {"pads": amounts, "mode": mode, "value": d.one(0.0, 1.5)}, 7)
    return Call(
        "Pad", [x, d.one(amounts, amounts, fed(np.array(amounts))), fill, axes], {"mode": mode}, 19
    )


@family
def resize(d):
    shape, mode = (
        [d.int(1, 2), d.int(1, 3), *d.ints(d.one(1, 2, 2, 2, 3), 1, 7)],
        d.one("nearest", "linear"),
    )
    mode = "cubic" if len(shape) == 4 and not d.int(0, 3) else mode
    transforms = (
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "half_pixel_symmetric",
    )
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": d.one(*transforms),
        "nearest_mode": d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": d.flag() if mode == "cubic" else None,
        "cubic_coeff_a": d.one(-0.75, -0.5),
    }
    spatial = (
        range(1, 3)
        if len(shape) == 4 and mode != "cubic" and not d.int(0, 4)
        else range(2, len(shape))
    )
    x = free(d.floats(*shape))
    if d.flag():
        sizes = [d.int(1, 12) if axis in spatial else size for axis, size in enumerate(shape)]
        return Call(
            "Resize", [x, None, None, d.one(sizes, sizes, fed(np.array(sizes)))], attributes, 19
        )
    scales = [
        d.one(2, 2, 3, 1.5, 2.6, *[0.5, 0.7] * (size > 1)) if axis in spatial else 1
        for axis, size in enumerate(shape)
    ]
    return Call("Resize", [x, None, np.float32(scales)], attributes, 19)


@family
def resize_special(d):
    x, scales = (
        d.floats(1, 2, *d.ints(2, 4, 9)),
        np.float32([1, 1, d.one(0.5, 0.3, 2), d.one(0.6, 1.5, 3)]),
    )
    mode, sizes, kind = d.one("nearest", "linear"), d.ints(2, 2, 9), d.int(0, 5)
    if kind == 0:
        return Call("Resize", [free(x), scales], {"mode": mode}, 10)
    if kind == 1:
        return Call("Upsample", [free(x)], {"mode": mode, "scales": scales.clip(1).tolist()}, 7)
    if kind == 2:
        return Call(
            "Resize",
            [free(x), None, scales],
            {"mode": d.one("linear", "cubic"), "antialias": 1, "exclude_outside": 1},
            18,
        )
    if kind == 3:
        policy = {
            "axes": d.one([2, 3], [3, 2]),
            "keep_aspect_ratio_policy": d.one("not_larger", "not_smaller"),
        }
        return Call("Resize", [free(x), None, None, sizes], {"mode": mode} | policy, 18)
    if kind == 4:
        attributes = {
            "coordinate_transformation_mode": "tf_half_pixel_for_nn",
            "nearest_mode": "floor",
        }
        return Call(
            "Resize", [free(x), np.float32([]), np.float32([]), [1, 2, *sizes]], attributes, 11
        )
    region = np.float32(
        [0, 0, *d.floats(2, low=-0.2, high=0.4), 1, 1, *d.floats(2, low=0.6, high=1.2)]
    )
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 7.0,
    }
    return Call("Resize", [free(x), region, None, [1, 2, 10, 11]], attributes, 13)


@family
def softmax(d):
    shape = d.shape(2, 5)
    attributes = {"axis": d.maybe(d.axis(len(shape)))}
    return Call(
        d.one("Softmax", "LogSoftmax", "Hardmax"),
        [free(d.floats(*shape))],
        attributes,
        d.one(11, 13),
    )


@family
def reduce(d):
    name = d.one(
        *["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
    )
    shape, opset = d.shape(1, 5), d.one(11, 13, 18)
    x, axes, attributes = (
        d.floats(*shape, low=0.1 if name == "LogSum" else -2),
        d.maybe(d.axes(len(shape))),
        {"keepdims": d.flag()},
    )
    if name in ("Sum", "Mean", "Max", "Min", "L1") and not d.int(0, 3):
        x = d.integers(shape, -9, 9, d.one(np.int32, np.int64))
    if opset >= (13 if name == "Sum" else 18):
        return Call(
            f"Reduce{name}", [free(x), axes], attributes | {"noop_with_empty_axes": d.flag()}, opset
        )
    return Call(f"Reduce{name}", [free(x)], attributes | {"axes": axes}, opset)


@family
def rank_along_axis(d):
    shape = d.shape()
    x, axis, kind = (
        d.floats(*shape).round().astype(d.one(np.float32, np.int32)),
        d.axis(len(shape)),
        d.int(0, 2),
    )
    if kind == 0:
        attributes = {"axis": axis, "keepdims": d.flag(), "select_last_index": d.flag()}
        return Call(d.one("ArgMax", "ArgMin"), [free(x + 0)], attributes)
    if kind == 1:
        return Call(
            "TopK",
            [free(x + 0), d.either(np.array([d.int(1, shape[axis])]))],
            {"axis": axis, "largest": d.flag()},
            outputs=2,
        )
    return Call("CumSum", [free(x), np.array(axis)], {"exclusive": d.flag(), "reverse": d.flag()})


@family
def reshaping(d):
    shape, kind = d.shape(1, 5), d.int(0, 5)
    x, opset = d.floats(*shape), d.one(11, 13)
    if kind == 0:
        kept = d.int(0, len(shape) - 1)
        sizes = [
            *(d.one(0, size) for size in shape[:kept]),
            *d.one([-1], [1, -1], shape[kept:][::-1]),
        ]
        return Call("Reshape", [free(x), d.either(np.array(sizes))])
    if kind == 1:
        return Call("Flatten", [free(x)], {"axis": d.int(-len(shape), len(shape))})
    if kind == 2:
        return Call(
            "Transpose",
            [free(d.floats(*(shape := d.ints(d.int(2, 8), 1, 3))))],
            {"perm": d.maybe(d.random.permutation(len(shape)).tolist())},
        )
    if kind == 3:
        return Call(
            "Expand",
            [
                free(d.floats(*d.narrowed(shape))),
                d.either(np.array([*[2] * d.flag(), *(d.one(n, 1) for n in shape)])),
            ],
        )
    if kind == 4:
        return Call("Tile", [free(x), d.either(np.array(d.ints(len(shape), 1, 2)))])
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    operator, y = d.one(
        ("Squeeze", d.floats(*shape)), ("Unsqueeze", d.floats(*shape).squeeze(tuple(axes)))
    )
    return (
        Call(operator, [free(y), axes], opset=13)
        if opset == 13
        else Call(operator, [free(y)], {"axes": axes}, 11)
    )


@family
def slice_axes(d):
    shape = d.shape(1, 5)
    axes = d.axes(len(shape))
    starts, ends = (
        [d.one(d.int(-6, 6), d.int(-6, 6), INT64_MAX, -INT64_MAX, 2**32, 2**31 - 1) for _ in axes]
        for _ in range(2)
    )
    steps, x = [d.one(1, 1, 2, -1, -2) for _ in axes], free(d.floats(*shape))
    # Most random bounds leave nothing, so put most of them in order.
    for at, (axis, step) in enumerate(zip(axes, steps)):
        if not range(shape[axis])[starts[at] : ends[at] : step] and d.int(0, 7):
            starts[at], ends[at] = (
                (d.one(0, -9), d.one(INT64_MAX, 2**32))
                if step > 0
                else (d.one(-1, INT64_MAX), -INT64_MAX)
            )
    if set(steps) == {1} and d.flag():
        return Call(
            "Slice",
            [x],
            {"starts": starts, "ends": ends, "axes": [a % len(shape) for a in axes]},
            9,
        )
    # onnxruntime's reading of the largest end in a backward slice is followed only for a constant.
    ends = ends if min(steps) < 0 else d.either(np.array(ends))
    return Call("Slice", [x, d.either(np.array(starts)), ends, axes, steps], opset=13)


@family
def join_and_split(d):
    shape, kind = d.shape(), d.int(0, 3)
    axis, sizes = d.axis(len(shape)), d.ints(d.int(1, 3), d.one(0, 1, 1), 3)

    def part(size):
        return free(d.floats(*(size if a == axis % len(shape) else n for a, n in enumerate(shape))))

    if kind == 0:
        return Call("Concat", [part(size) for size in [*sizes, 1]], {"axis": axis})
    if kind == 1:
        return Call(
            "Split",
            [part(sum(sizes) + 1)],
            {"axis": axis, "split": [*sizes, 1]},
            11,
            len(sizes) + 1,
        )
    if kind == 2:
        return Call(
            "Split",
            [part(sum(sizes) + 1), d.either(np.array([1, *sizes]))],
            {"axis": axis},
            13,
            len(sizes) + 1,
        )
    return Call("Split", [part(d.one(6, 7, 8))], {"axis": axis, "num_outputs": 3}, 18, 3)


@family
def gather(d):
    shape, kind = d.shape(), d.int(0, 4)
    x, axis = (
        d.floats(*shape).astype(d.one(np.float32, np.float32, np.int64, bool)),
        d.axis(len(shape)),
    )
    if kind == 0:
        indices = d.integers(
            d.shape(0, 2), -shape[axis], shape[axis] - 1, d.one(np.int32, np.int64)
        )
        return Call("Gather", [free(x), d.one(indices, free(indices))], {"axis": axis})
    if kind == 1:
        indices = d.integers([d.int(1, size) for size in shape], -shape[axis], shape[axis] - 1)
        return Call("GatherElements", [free(x), d.one(indices, free(indices))], {"axis": axis})
    if kind == 2:
        batch = d.int(0, len(shape) - 1)
        sizes = np.array(shape[batch : d.int(batch + 1, len(shape))])
        indices = d.integers([*shape[:batch], *d.shape(0, 2), len(sizes)], -sizes, sizes - 1)
        return Call(
            "GatherND", [free(x), fed(indices, *range(indices.ndim - 1))], {"batch_dims": batch}
        )
    if kind == 3:
        return Call(
            "Compress", [free(x), free(d.floats(shape[axis]) > -1)], {"axis": d.maybe(axis)}
        )
    values = np.float32([-1, 3])
    return Call(
        "OneHot",
        [free(d.integers(shape, -5, 5)), np.array(4), values],
        {"axis": d.axis(len(shape) + 1)},
    )


@family
def scatter(d):
    shape, attributes = d.shape(), {"reduction": d.one("none", "none", "add", "mul", "max", "min")}
    x, axis = d.floats(*shape), d.axis(len(shape))
    if d.flag():
        indices = d.integers([d.int(1, size) for size in shape], -shape[axis], shape[axis] - 1)
        operands = [free(x), d.one(indices, free(indices)), free(d.floats(*indices.shape))]
        return Call("ScatterElements", operands, attributes | {"axis": axis})
    sizes, rows = np.array(shape[: d.int(1, len(shape))]), d.shape(1, 2)
    indices = d.integers([*rows, len(sizes)], -sizes, sizes - 1)
    operands = [
        free(x),
        d.one(indices, fed(indices, 0)),
        free(d.floats(*rows, *shape[len(sizes) :])),
    ]
    return Call("ScatterND", operands, attributes)


@family
def by_data(d):
    shape, kind = d.shape(1, 3), d.int(0, 2)
    x = d.floats(*shape).round() + 0
    if kind == 0:
        return Call("NonZero", [free(x.astype(d.one(np.float32, np.int64, bool)))])
    if kind == 1:
        axis = d.maybe(d.axis(len(shape)))
        return Call(
            "Unique",
            [free(x) if axis is None else fed(x, axis % x.ndim)],
            {"axis": axis, "sorted": d.flag()},
            outputs=4,
        )
    start, limit, step = np.array(
        [d.int(-5, 5), d.int(-5, 5), d.one(1, 2, -1, -3)], d.one(np.int64, np.float32)
    )
    return Call("Range", [d.either(start), fed(limit), d.either(step)])


@family
def integer_arithmetic(d):
    dtype, shape = d.one(np.int32, np.int64, np.int8, np.uint8, np.int16), d.shape(0, 3)
    a, b = (
        d.integers(d.narrowed(shape), 0 if dtype is np.uint8 else -100, 100, dtype)
        for _ in range(2)
    )
    operator, attributes = d.one(
        ("Div", {}),
        ("Mod", {"fmod": d.flag()}),
        (d.one("BitwiseAnd", "BitwiseOr", "BitwiseXor"), {}),
    )
    b = np.where(b == 0, 7, b)
    return Call(operator, [free(a), d.one(b, free(b))], attributes)


@family
def broadcast(d):
    shape = d.shape(0, 6)
    a, b, c = (d.floats(*d.narrowed(shape)) for _ in range(3))
    operator = d.one(
        *[
            "Add",
            "Sub",
            "Mul",
            "Div",
            "Less",
            "Equal",
            "GreaterOrEqual",
            "Pow",
            "Mod",
            "Sum",
            "Mean",
            "Max",
            "Min",
            "Where",
            "PRelu",
        ]
    )
    operands = {
        "Pow": [free(abs(a)), d.one(b, b.round().astype(np.int64))],
        "Where": [free(a > 0), free(b), c],
        "PRelu": [free(d.floats(*shape)), d.either(b)],
    }.get(
        operator, [free(a), d.one(b, free(b))] + [c] * (operator in ("Sum", "Mean", "Max", "Min"))
    )
    return Call(operator, operands, {"fmod": 1} if operator == "Mod" else {})


@family
def unary(d):
    alpha = {"alpha": d.maybe(d.one(0.3, 1.0, 2.5))}
    operator, low, high, attributes = d.one(
        *(
            (name, -30, 30, alpha)
            for name in ("Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu")
        ),
        *(
            (name, -99, 99, {})
            for name in (
                "Softplus",
                "Softsign",
                "Mish",
                "HardSwish",
                "Atan",
                "Asinh",
                "Round",
                "Erf",
            )
        ),
        *((name, -0.99, 0.99, {}) for name in ("Asin", "Acos", "Atanh", "Tan", "Sinh", "Cosh")),
        ("Acosh", 1, 99, {}),
        ("Shrink", -2, 2, {"bias": 0.5, "lambd": 1.0}),
        ("Gelu", -4, 4, {"approximate": d.one("none", "tanh")}),
    )
    x = d.floats(2, 9, low=low, high=high) * (1 if low > 0 else d.one(1, 1e-2))
    return Call(operator, [free(x)], attributes)


@family
def clip(d):
    x, (low, high) = (
        free(d.floats(3, 5, low=-8, high=8)),
        d.one((0, 6), (-1, 1), (0, 1), (0, None), (None, 2), (3, -3)),
    )
    if d.flag() and (low, high) != (3, -3):
        return Call(
            "Clip", [x], {"min": low if low is None else float(low), "max": high and float(high)}, 7
        )
    return Call(
        "Clip",
        [
            x,
            *(
                bound if bound is None else d.either(np.array(bound, np.float32))
                for bound in (low, high)
            ),
        ],
    )


@family
def norm(d):
    size = d.one(2, 4)
    shape, epsilon = (
        d.one([2, size, size, size], [d.int(1, 2), size, *d.shape(1, 3, smallest=2)]),
        {"epsilon": d.one(None, 0.3)},
    )
    x, kind = d.floats(*shape) + d.one(0, 10), d.int(0, 7)
    scale, bias, mean, variance = (d.floats(size, low=0.1) for _ in range(4))
    if kind == 0:
        return Call(
            "BatchNormalization", [free(x), scale, bias, mean, variance], epsilon, d.one(7, 9, 15)
        )
    if kind == 1:
        return Call("InstanceNormalization", [free(x), scale, bias], epsilon)
    if kind == 2:
        return Call(
            "GroupNormalization",
            [free(x), scale, bias],
            epsilon | {"num_groups": d.one(1, 2, size)},
            tolerance=1e-3,
        )
    axis = d.axis(len(shape))
    if kind == 3:
        operands = [free(x), d.floats(*shape[axis:]), d.maybe(d.floats(*shape[axis:]))]
        return Call(
            "LayerNormalization",
            operands,
            epsilon | {"axis": axis},
            outputs=d.one(1, 3),
            tolerance=1e-3,
        )
    if kind == 4:
        return Call(
            "RMSNormalization", [free(x), d.floats(*shape[axis:])], epsilon | {"axis": axis}, 23
        )
    if kind == 5:
        return Call("LpNormalization", [free(x)], {"axis": axis, "p": d.int(1, 2)})
    if kind == 6:
        return Call(
            "MeanVarianceNormalization", [free(d.floats(2, 3, 4, 5))], {"axes": d.maybe([1, 3])}
        )
    return Call(
        "LRN",
        [fed(d.floats(2, 6, 3, 3), 0, 2, 3)],
        {"size": d.one(1, 3, 5), "alpha": 0.5, "beta": 0.6, "bias": 2.0},
    )


@family
def blocks(d):
    block, (batch, channels, height, width) = d.int(1, 3), d.ints(4, 1, 3)
    if d.flag():
        return Call(
            "SpaceToDepth",
            [free(d.floats(batch, channels, height * block, width * block))],
            {"blocksize": block},
        )
    x = d.floats(batch, channels * block**2, height, width)
    return Call("DepthToSpace", [free(x)], {"blocksize": block, "mode": d.one("DCR", "CRD")})


@family
def matrix(d):
    (m, k, n), batch, kind = d.ints(3, 1, 4), d.shape(0, 3), d.int(0, 3)
    if kind < 2:
        a, b = (
            d.floats(*d.one([k], [*d.narrowed(batch), m, k], [*batch, m, k])),
            d.floats(*d.one([k], [k, n], [*d.narrowed(batch), k, n])),
        )
        return Call("MatMul", [free(a), d.one(b, free(b))])
    if kind == 2:
        attributes = {
            "transA": d.flag(),
            "transB": d.flag(),
            "alpha": d.one(1.0, 0.5),
            "beta": d.one(1.0, 0.0, -2.0),
        }
        a, b = (
            d.floats(*[m, k][:: 1 - 2 * attributes["transA"]]),
            d.floats(*[k, n][:: 1 - 2 * attributes["transB"]]),
        )
        return Call(
            "Gemm",
            [free(a), d.one(b, free(b)), d.maybe(d.floats(*d.narrowed([m, n])))],
            attributes,
            13,
        )
    x = d.floats(*batch, k, k)
    return d.one(
        Call("Det", [fed(x, *range(len(batch)))]),
        Call("Trilu", [free(x), d.maybe(fed(np.array(d.int(-2, 2))))], {"upper": d.flag()}),
    )


@family
def einsum(d):
    equation = d.one(
        *[
            "ij,jk",
            "ij->ji",
            "ii->i",
            "ii",
            "...ii->...i",
            "i,i",
            "i,j->ij",
            "bhid,bhjd->bhij",
            "...ij,...jk->...ik",
            "abc,cd,de->eba",
        ],
        *[
            "bij,bjk->k",
            "ijk->",
            "bchw,bkc->bkhw",
            "i...,i...->...",
            "kb,ba",
            "abcd,cdef->abef",
            "ij,ij->ij",
            "iij,jk->ki",
        ],
    )
    sizes = {label: d.int(1, 3) for label in equation} | {"x": 2, "y": 3}
    terms = equation.partition("->")[0].replace("...", "xy").split(",")
    return Call(
        "Einsum", [free(d.floats(*map(sizes.get, term))) for term in terms], {"equation": equation}
    )


@family
def recurrent(d):
    operator, gates = d.one(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, steps, (batch, inputs, hidden) = (
        d.one("forward", "reverse", "bidirectional"),
        d.one(1, 3, 40),
        d.ints(3, 1, 3),
    )
    ways = 1 + (direction == "bidirectional")
    attributes = {"hidden_size": hidden, "direction": direction, "clip": d.one(None, None, 0.7)}
    attributes |= {
        "GRU": {"linear_before_reset": d.flag()},
        "LSTM": {"input_forget": d.one(0, 0, 1)},
    }.get(operator, {})
    if not d.int(0, 3):
        names = ["HardSigmoid", "Softsign", "LeakyRelu"][: max(gates - 1, 1)]
        alphas = [0.3, 0.1][: 1 + (gates == 4)]
        attributes |= {
            "activations": names * ways,
            "activation_alpha": alphas * ways,
            "activation_beta": [0.4] * ways,
        }
    operands = [
        fed(d.floats(steps, batch, inputs), 0, 1),
        *(d.floats(ways, gates * hidden, width) / 3 for width in (inputs, hidden)),
        d.maybe(d.floats(ways, 2 * gates * hidden)),
        d.one(None, None, free(d.integers([batch], 1, steps, np.int32))),
        *(d.maybe(fed(d.floats(ways, batch, hidden), 1)) for _ in range(1 + (gates == 4))),
        *[d.maybe(d.floats(ways, 3 * hidden))] * (gates == 4),
    ]
    return Call(operator, operands, attributes, d.one(7, 14), 2 + (gates == 4))


@family
def grid_sample(d):
    count = d.one(2, 2, 3)
    modes = ("nearest", "linear", "cubic")[: 5 - count]
    attributes = {
        "mode": d.one(*modes),
        "padding_mode": d.one("zeros", "border", "reflection"),
        "align_corners": d.flag(),
    }
    grid = d.floats(2, *d.ints(count, 1, 3), count) * d.one(0.5, 1, 2)
    return Call(
        "GridSample",
        [free(d.floats(2, 2, *d.ints(count, 2, 5))), fed(grid, *range(count + 1))],
        attributes,
        20,
    )


@family
def affine_grid(d):
    count = d.int(2, 3)
    operands = [
        fed(d.floats(2, count, count + 1), 0),
        d.either(np.array([2, 3, *d.ints(count, 2, 4)])),
    ]
    return Call("AffineGrid", operands, {"align_corners": d.flag()})


@family
def regions(d):
    corners = np.sort(d.floats(4, 2, 2, low=-2, high=14), 1).reshape(4, 4)
    attributes = {
        "mode": d.one("avg", "avg", "max"),
        "output_height": d.int(1, 3),
        "output_width": d.int(1, 3),
        "sampling_ratio": d.int(0, 2),
        "spatial_scale": d.one(1.0, 0.5),
        "coordinate_transformation_mode": d.one("half_pixel", "output_half_pixel"),
    }
    return Call(
        "RoiAlign",
        [free(d.floats(2, 2, 7, 9)), fed(corners, 0), free(d.integers([4], 0, 1))],
        attributes,
        16,
    )


@family
def deformable(d):
    group, offset_group, stride = d.ints(3, 1, 2)
    steps = [(6 - 2) // stride + 1, (5 - 3) // stride + 1]
    shifts, mask = d.floats(2, offset_group * 12, *steps), d.floats(2, offset_group * 6, *steps)
    operands = [
        fed(d.floats(2, 4, 5, 4), 0),
        d.floats(2, 4 // group, 2, 3),
        fed(shifts, 0),
        d.maybe(d.floats(2)),
        d.maybe(fed(mask, 0)),
    ]
    return Call(
        "DeformConv",
        operands,
        {
            "group": group,
            "offset_group": offset_group,
            "strides": [stride] * 2,
            "pads": [1, 0, 0, 1],
        },
        22,
    )


@family
def suppression(d):
    batch, classes, count = d.int(1, 2), d.one(1, 3, 40), d.int(1, 20)
    limits = [
        np.array([d.one(0, 2, 5, INT64_MAX)]),
        d.maybe(np.float32([d.one(0, 0.3)])),
        d.maybe(np.float32([0.4])),
    ]
    operands = [
        fed(d.floats(batch, count, 4, low=0.1), 0, 1),
        free(d.floats(batch, classes, count)),
        *(x if x is None else d.either(x) for x in limits),
    ]
    return Call("NonMaxSuppression", operands, {"center_point_box": d.flag()})


@family
def signal(d):
    if d.flag():
        size = d.one(4, 6, 8)
        return Call(
            "STFT",
            [
                fed(d.floats(2, 21, 1), 0, 1),
                np.array(d.int(1, 4)),
                d.maybe(d.floats(size)),
                np.array(size),
            ],
            {"onesided": d.flag()},
        )
    x = d.floats(2, d.int(2, 6), d.int(2, 6), d.int(1, 2))
    attributes = d.one({"inverse": d.flag()}, {"onesided": int(x.shape[-1] == 1)})
    return Call(
        "DFT",
        [fed(x, 0), d.maybe(np.array(d.int(2, 8))), np.array(d.one(1, 2, -2))],
        attributes,
        20,
    )


def _scale(d, *shape):
    return d.floats(*shape, low=0.01, high=0.03)


def _operand(d, dtype, *shape):
    """The stored integers, the scale and the zero point of a QLinear operator's input."""
    return [fed(d.stored(dtype, *shape), 0), _scale(d), d.stored(dtype) // 2]


@family
def quantize(d):
    shape, dtype = d.shape(2, 4, smallest=2), d.one(np.int8, np.uint8, np.int16)
    axis, block = d.axis(len(shape)), d.one(0, 0, 2)
    each = (
        [-(-n // 2) if a == axis % len(shape) else n for a, n in enumerate(shape)]
        if block
        else d.one([], [shape[axis]])
    )
    parameters = [d.one(x, x, fed(x)) for x in (_scale(d, *each), d.stored(dtype, *each) // 2)]
    operator, x = d.one(
        ("QuantizeLinear", d.floats(*shape) * 2), ("DequantizeLinear", d.stored(dtype, *shape))
    )
    return Call(operator, [free(x), *parameters], {"axis": axis, "block_size": block}, steps=1)


@family
def quantized_linear(d):
    dtype, kind = d.one(np.int8, np.uint8), d.int(0, 4)
    result = [_scale(d) * 8, d.stored(dtype) // 2]
    sizes, window, attributes = d.window(d.int(1, 2))
    attributes |= {"group": (group := d.int(1, 2))}
    # Weights of seven bits keep onnxruntime's 16-bit sums from saturating on older processors.
    w, b, each = d.stored(np.int8, 4, 2, *window) // 2, d.stored(np.int8, 6, 4) // 2, d.one([], [4])
    weights, bias = (
        [_scale(d, *each), np.zeros(each, np.int8)],
        d.maybe(d.integers([4], -999, 999, np.int32)),
    )
    if kind == 0:
        return Call(
            "QLinearConv",
            [*_operand(d, dtype, 2, 2 * group, *sizes), w, *weights, *result, bias],
            attributes,
            steps=1,
        )
    if kind == 1:
        return Call("QLinearMatMul", [*_operand(d, dtype, 2, 3, 6), b, *weights, *result], steps=1)
    if kind == 2:
        return Call(
            f"{MICROSOFT}.QGemm",
            [*_operand(d, dtype, 3, 6), b.T, *weights, bias, *result * d.flag()],
            {"transB": 1, "alpha": d.one(1.0, 0.5)},
            steps=1,
        )
    x, _, zero = _operand(d, np.uint8, *([2, 3, 6] if kind == 3 else [2, 2 * group, *sizes]))
    if kind == 3:
        return Call("MatMulInteger", [x, b, d.maybe(zero), d.maybe(d.stored(np.int8, *each) // 8)])
    return Call(
        "ConvInteger",
        [x, w.astype(np.uint8), d.maybe(zero), d.maybe(d.stored(np.uint8))],
        attributes,
    )


@family
def microsoft_quantized(d):
    dtype = d.one(np.int8, np.uint8)
    x, other, result = (
        _operand(d, dtype, 2, 3, 4, 4),
        _operand(d, dtype, 2, 3, 4, 4),
        [_scale(d) * 2, d.stored(dtype) // 2],
    )
    name, operands, attributes = d.one(
        (d.one("Add", "Mul"), [*x, *other, *result], {}),
        ("Sigmoid", [*x, *result], {}),
        ("LeakyRelu", [*x, *result], {"alpha": 0.2}),
        ("GlobalAveragePool", [*x, *result], {"channels_last": d.flag()}),
        (
            "AveragePool",
            [*x, *result],
            {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "count_include_pad": d.flag()},
        ),
        (
            "Softmax",
            [*x, np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)],
            {"axis": d.axis(4), "opset": d.one(11, 13)},
        ),
        ("Concat", [*result, *x, *other], {"axis": d.axis(4)}),
        ("Where", [fed(d.floats(4) > 0), *x, *other, *result], {}),
    )
    return Call(f"{MICROSOFT}.QLinear{name}", operands, attributes, steps=1)


@family
def microsoft_weights(d):
    x, kind, bias = fed(d.floats(2, 3, 40), 0, 1), d.int(0, 3), d.maybe(d.floats(6))
    if kind == 0:
        bits = d.one(4, 4, 8)
        zeros = d.maybe(d.stored(np.uint8, 6, -(-3 * bits // 8)))
        operands = [
            x,
            d.stored(np.uint8, 6, 3, 2 * bits),
            _scale(d, 6, 3) * d.floats(6, 3).round(),
            zeros,
            None,
            bias,
        ]
        return Call(
            f"{MICROSOFT}.MatMulNBits", operands, {"K": 40, "N": 6, "bits": bits, "block_size": 16}
        )
    if kind == 1:
        operands = [x, d.stored(np.int8, 40, 6) // 2, _scale(d, *d.one([], [6])), None, bias]
        return Call(f"{MICROSOFT}.DynamicQuantizeMatMul", operands, tolerance=2e-2)
    if kind == 2:
        operands = [
            d.stored(np.uint8, 5, 16),
            free(d.integers([2, 3], -5, 4)),
            _scale(d, 5, 2),
            d.maybe(d.stored(np.uint8, 5, 1)),
        ]
        return Call(f"{MICROSOFT}.GatherBlockQuantized", operands, {"bits": 4, "block_size": 16})
    each = d.one([1], [1, 12])
    weights = [d.stored(np.int8, 1, width, 12) // 8 for width in (40, 3)]
    operands = [
        x,
        *weights,
        d.floats(1, 24),
        *[None] * 4,
        *[_scale(d, *each), np.zeros(each, np.int8)] * 2,
    ]
    return Call(
        f"{MICROSOFT}.DynamicQuantizeLSTM", operands, {"hidden_size": 3}, outputs=3, tolerance=3e-2
    )


@family
def microsoft_fused(d):
    x, skip, (scale, shift, bias) = (
        fed(d.floats(2, 3, 4), 0, 1),
        fed(d.floats(2, 3, 4), 0, 1),
        d.floats(3, 4),
    )
    activation = d.one(
        ("Relu", None), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 0.5]), ("HardSigmoid", [0.3, 0.4])
    )
    tokens, tables = [free(d.integers([2, 3], 0, 1, np.int32)) for _ in range(2)], d.floats(3, 5, 4)
    name, operands, attributes, outputs = d.one(
        (d.one("BiasGelu", "FastGelu"), [x, bias], {}, 1),
        (d.one("Gelu", "FastGelu", "QuickGelu"), [x], {}, 1),
        (
            "SkipLayerNormalization",
            [x, skip, scale, d.maybe(shift), d.maybe(bias)],
            {"epsilon": 0.1},
            1,
        ),
        ("SkipSimplifiedLayerNormalization", [x, skip, scale], {"epsilon": 0.1}, 1),
        ("FusedMatMul", [x, skip], {"alpha": 0.5, d.one("transA", "transB"): 1}, 1),
        ("FusedMatMul", [x, d.floats(3, 4, 5)], {"transBatchA": 1}, 1),
        (
            "FusedGemm",
            [fed(d.floats(3, 4), 0), d.floats(4, 4), bias],
            {"activation": "LeakyRelu", "activation_alpha": 0.3},
            1,
        ),
        (
            "FusedConv",
            [free(d.floats(1, 2, 4, 4)), d.floats(4, 2, 3, 3), bias],
            dict(zip(("activation", "activation_params"), activation)),
            1,
        ),
        (
            "EmbedLayerNormalization",
            [*tokens, *tables, scale, shift, np.int32([[1, 1, 0], [1, 0, 0]])],
            {"epsilon": 0.1},
            2,
        ),
    )
    return Call(f"{MICROSOFT}.{name}", operands, attributes, outputs=outputs)


@family
def microsoft_attention(d):
    kind, past = d.int(0, 3), d.one(0, 2)
    lengths = np.int32([3 + past, 2])
    mask = d.one(
        None, fed(lengths), free((np.arange(3 + past) < lengths[:, None]).astype(np.int32))
    )
    q, k, v = (fed(d.floats(2, 3, 32), 0, 1) for _ in range(3))
    attributes = {"num_heads": 2, "scale": d.maybe(0.3), "unidirectional": d.flag()}
    score_bias = d.maybe(d.floats(1, 2, 3, 3 + past))
    if kind == 0:
        cache = fed(d.floats(2, 2, 2, past, 16), 1, 3) if past else None
        operands = [
            q,
            d.floats(32, 96) / 8,
            d.floats(96),
            mask,
            cache,
            None if past else score_bias,
        ]
        return Call(f"{MICROSOFT}.Attention", operands, attributes, outputs=1 + bool(past))
    caches = [fed(d.floats(2, 2, past, 16), 0, 2) if past else None for _ in range(2)]
    if kind == 1:
        operands = [q, k, v, d.maybe(d.floats(96)), mask, score_bias, *caches]
        return Call(
            f"{MICROSOFT}.MultiHeadAttention", operands, attributes, outputs=3 if past else 1
        )
    angles = d.floats(9, 8)
    if kind == 2:
        positions = d.one(fed(np.array([2])), free(d.integers([2, 3], 0, 8)))
        return Call(
            f"{MICROSOFT}.RotaryEmbedding",
            [q, positions, np.cos(angles), np.sin(angles)],
            {"interleaved": d.flag()},
        )
    # onnxruntime takes several steps after a past only one sequence at a time.
    batch, steps = d.one((1, 3), (2, 1)) if past else (2, 3)
    caches = [fed(d.floats(batch, 2, past, 16), 0, 2) if past else None for _ in range(2)]
    inputs = [fed(d.floats(batch, steps, width), 0, 1) for width in (64, 32, 32)]
    packed = [fed(np.concatenate([x.array for x in inputs], 2), 0, 1), None, None]
    last_keys = np.int32([past + steps - 1, past + steps - 1 - bool(past)][:batch])
    operands = [
        *d.one(inputs, packed),
        *caches,
        free(last_keys),
        fed(np.int32(past + steps)),
        np.cos(angles),
        np.sin(angles),
    ]
    options = {
        "do_rotary": d.flag(),
        "rotary_interleaved": d.flag(),
        "softcap": d.maybe(2.0),
        "local_window_size": d.maybe(2),
    }
    return Call(
        f"{MICROSOFT}.GroupQueryAttention",
        operands,
        {"num_heads": 4, "kv_num_heads": 2} | options,
        outputs=3,
    )
