"""If, Loop, Scan, sequences and functions, against onnxruntime."""

import numpy as np
import pytest
from support.graphs import op_names
from support.onnx_calls import Dice
from support.onnx_models import check, imported, parsed

from lowerpy import InvalidModel, Unsupported

d = Dice(0)


def test_branches_read_outer_values_at_any_depth():
    model = parsed(
        """
        graph (bool a, bool[1] b, float[n, 3] x) => (float[] y, float[] z)
            <float[3] w = {1, 2, 3}> {
            twice = Add(x, x)
            y, z = If(a) <
                then_branch = outer () => (float[] t, float[] copy) {
                    copy = Identity(x)
                    t = If(b) <
                        then_branch = inner () => (float[] u) { u = Mul(twice, w) },
                        else_branch = inner () => (float[] u)
                            <float[1, 3] own = {7, 8, 9}> { u = Identity(own) }>
                },
                else_branch = outer () => (float[] t, float[] s) { t = Neg(x)  s = Sub(t, w) }>
        }"""
    )
    check(model, *([a, [b], d.floats(2, 3)] for a in (True, False) for b in (True, False)))


SQUEEZE_IF_ONE = """
    graph (float[2, 3, n] x) => (float[] y)
        <int64 one = {1}, int64[1] last = {-1}, float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
        shape = Shape(x)
        size = Gather(shape, last)
        single = Equal(size, one)
        rows = If(single) <
            then_branch = squeezed () => (float[] t) { t = Squeeze(x, last) },
            else_branch = kept () => (float[] t) { t = Identity(x) }>
        y = %s
    }"""


def test_nodes_after_branches_of_different_ranks_run_for_either():
    model = parsed(SQUEEZE_IF_ONE % "Softmax<axis = -1>(rows)")
    assert not check(model, [d.floats(2, 3, 1)], [d.floats(2, 3, 4)]).notes


def test_branch_that_cannot_be_typed_is_pruned_and_reported():
    result = check(parsed(SQUEEZE_IF_ONE % "Transpose<perm = [1, 0]>(rows)"), [d.floats(2, 3, 1)])
    assert "If" not in op_names(result)
    assert "left out" in result.notes[0]


def test_pinned_shapes_decide_a_branch():
    model = imported(parsed(SQUEEZE_IF_ONE % "Neg(rows)"), input_shapes={"x": (2, 3, 5)})
    assert op_names(model) == "EltwiseNeg"


def test_damaged_branch_is_an_error_and_not_pruned():
    with pytest.raises(InvalidModel, match="input 1 is missing"):
        imported(
            parsed(SQUEEZE_IF_ONE.replace("Identity(x)", 'Where(single, "", x)') % "Neg(rows)")
        )


LOOP = """
    graph (int64 count, bool go, float[%(n)s] x) => (float[] last, float[] all, int64[] steps)
        <int64 few = {3}, int64 many = {50}, int64 endless = {9223372036854775807},
         float most = {40}, bool yes = {1}> {
        last, all, steps = Loop(%(count)s, %(go)s, x) <
            body = body (int64 i, bool on, float[] sum)
                => (bool again, float[] next, float[%(n)s] seen, int64 step) {
                next = Add(sum, x)
                seen = Neg(sum)
                step = Identity(i)
                top = ReduceMax<keepdims = 0>(next)
                again = %(again)s
            }>
    }"""


@pytest.mark.parametrize("n", ["2", "n"])
@pytest.mark.parametrize(
    ("count", "go", "again"),
    [
        *((count, "yes", "Identity(on)") for count in ("few", "many", "count")),
        *(
            (count, go, "Less(top, most)")
            for count, go in [("few", "yes"), ("endless", "go"), ('""', "go"), ("count", '""')]
        ),
    ],
)
def test_loop(count, go, again, n):
    model = parsed(LOOP % {"count": count, "go": go, "again": again, "n": n})
    result = check(model, [5, True, np.float32([1, 3])], [70, True, np.float32([1, 15])])
    assert ("While" in op_names(result)) != (count == "few" and "Identity" in again)


def test_loop_that_takes_no_step_gives_its_first_state_and_nothing():
    model = parsed(LOOP % {"count": "count", "go": "go", "again": "Identity(on)", "n": 2})
    check(model, [0, True, d.floats(2)], [3, False, d.floats(2)])


def test_loop_whose_state_grows():
    model = parsed("""
        graph (int64 count, float[1, 2] x) => (float[] y) {
            y = Loop(count, "", x) <body = body (int64 i, bool on, float[] rows)
                => (bool again, float[] more) {
                again = Identity(on)
                mean = ReduceMean(rows)
                row = Add(x, mean)
                more = Concat<axis = 0>(rows, row)
            }>
        }""")
    check(model, [0, d.floats(1, 2)], [4, d.floats(1, 2)])


def test_nested_loops():
    model = parsed("""
        graph (int64 count, float[2] x) => (float[] y) {
            y = Loop(count, "", x) <body = outer (int64 i, bool on, float[2] a)
                => (bool again, float[2] b) {
                again = Identity(on)
                b = Loop(i, "", a) <body = inner (int64 j, bool on2, float[2] c)
                    => (bool again2, float[2] e) {
                    again2 = Identity(on2)
                    e = Add(c, x)
                }>
            }>
        }""")
    check(model, [4, d.floats(2)])


@pytest.mark.parametrize(
    ("declared", "steps"), [(3, 3), (45, 45), (300, 300), ("t", 1), ("t", 64), ("t", 150)]
)
def test_scan_along_any_axis_in_either_direction(declared, steps):
    model = parsed(f"""
        graph (float[2] start, float[2, {declared}] a, float[{declared}, 2] b)
            => (float[] last, float[] y) {{
            last, y = Scan(start, a, b) <
                num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = body (float[2] sum, float[2] p, float[2] q)
                    => (float[2] next, float[2] out) {{
                    product = Mul(p, q)
                    next = Add(sum, product)
                    out = Sub(next, start)
                }}>
        }}""")
    check(model, [d.floats(2), d.floats(2, steps), d.floats(steps, 2)])


SEQUENCES = """
    graph (float[5, 2] x, int64 count) => (float[] y, int64 n)
        <int64 two = {2}, int64 back = {-1}, int64 many = {40}> {
        parts = SplitToSequence(x, two)
        fewer = SequenceErase(parts)
        n = SequenceLength(fewer)
        negated = SequenceMap(fewer) <body = each (float[] t) => (float[] u) { u = Neg(t) }>
        grown = Loop(%s, "", negated) <body = body (int64 i, bool on, seq(float[a, b]) s)
                                              => (bool again, seq(float[a, b]) more) {
            again = Identity(on)
            newest = SequenceAt(s, back)
            next = Sin(newest)
            more = SequenceInsert(s, next)
        }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(grown)
    }"""


def test_sequences_of_known_length():
    check(parsed(SEQUENCES % "many"), [d.floats(5, 2), 0])


def test_sequence_of_unknown_length_is_refused():
    with pytest.raises(Unsupported, match=r"Loop 'grown'.*sequence"):
        imported(parsed(SEQUENCES % "count"))


def test_local_functions_with_defaults_references_and_their_own_opset():
    model = parsed(
        """
        graph (float[2, 3, 2] x) => (float[] y) {
            t = mine.Outer<slope = 0.5>(x)
            y = mine.Outer(t)
        }
        <domain: "mine", opset_import: ["": 21, "mine": 1]>
        Outer<slope: float = 0.25>(t) => (x) {
            y = mine.Inner<alpha: float = @slope>(t)
            x = Sub(y, t)
        }
        <domain: "mine", opset_import: ["": 21]>
        Inner<alpha>(x, low) => (y) {
            t = LeakyRelu<alpha: float = @alpha>(x)
            y = Clip(t, low)
        }""",
        domains=["mine"],
    )
    check(model, [d.floats(2, 3, 2)])


APPENDING = """
    graph (int64 count, float[n, 3] x) => (float[] y) {
        start = SequenceConstruct(x)
        rows, last = Loop(count, , start, x) <
            body = step (int64 i, bool go, seq(float[]) before, float[] h)
                => (bool on, seq(float[]) after, float[] g) {
                on = Identity(go)
                g = Tanh(h)
                %s
            }>
        y = ConcatFromSequence<%s>(rows)
    }"""


@pytest.mark.parametrize(
    "joining", ["axis = 0, new_axis = 1", "axis = -1, new_axis = 1", "axis = 1"]
)
def test_a_loop_of_any_count_appends_to_a_sequence(joining):
    body = (
        "longer = SequenceInsert(before, g)  twice = Add(g, g)  "
        "after = SequenceInsert(longer, twice)"
    )
    check(parsed(APPENDING % (body, joining)), *([count, d.floats(2, 3)] for count in (0, 1, 3)))


@pytest.mark.parametrize(
    ("body", "joining", "reason"),
    [
        ("after = SequenceInsert(before, g, i)", "axis = 1", "only be appended to"),
        ("after = SequenceConstruct(g)", "axis = 1", "can only append"),
        (
            "first = SequenceAt(before, i)  after = SequenceInsert(before, first)",
            "axis = 1",
            "only at run time",
        ),
        (
            "all = ConcatFromSequence<axis = 0>(before)  after = SequenceInsert(before, all)",
            "axis = 1",
            "cannot read",
        ),
        ("after = SequenceInsert(before, g)", "axis = 0", "not fixed"),
    ],
)
def test_any_other_use_of_a_growing_sequence_is_refused(body, joining, reason):
    with pytest.raises(Unsupported, match=reason):
        imported(parsed(APPENDING % (body, joining)))


def test_slice_bounds_that_are_slices_themselves():
    model = parsed(
        """
        graph (float[5, 3] x, int64[3] edges, int64[1] at) => (float[] y) <int64[1] one = {1}> {
            next = Add(at, one)
            further = Add(next, one)
            start = Slice(edges, at, next)
            end = Slice(edges, next, further)
            y = Slice(x, start, end)
        }"""
    )
    check(model, *([d.floats(5, 3), [0, 2, 5], [at]] for at in (0, 1)))
