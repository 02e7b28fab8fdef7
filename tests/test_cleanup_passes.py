"""The passes, in this process: each result is held to what ONNX Runtime makes of the untouched graph."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tests import graphs
from trtflow.errors import RecipeError, StageError
from trtflow.frameworks.onnx_file import import_onnx
from trtflow.graph import branches, cleaning, files
from trtflow.graph.nodes import values_in
from trtflow.graph.provenance import keep_only_source_modules
from trtflow.graph.session import Session
from trtflow.signature import SOURCE_MODULE

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
X = graphs.normal(4, 6)


def cleaned(proto, *feeds, tolerance=0.0, **options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(proto, folder / "source.onnx")
        model = import_onnx(folder / "source.onnx")
        cleaner = cleaning.Cleaner(model, lambda text: None)
        cleaner.reshape()
        cleaner.clean(**options)
        path = files.save_for_users(model, folder, lambda file: file)[0]
        for feed in feeds:
            expected, actual = Session(folder / "source.onnx").run(feed), Session(path).run(feed)
            assert list(actual) == list(expected)
            for key, array in expected.items():
                assert (actual[key].dtype, actual[key].shape) == (array.dtype, array.shape)
                if tolerance:
                    np.testing.assert_allclose(actual[key], array, tolerance, tolerance)
                else:
                    np.testing.assert_array_equal(actual[key], array)
        return ir.from_proto(onnx.load(path))


def operators(model):
    return Counter(node.op_type for node in model.graph.all_nodes())


def code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def spelled(dtype):
    return onnx.TensorProto.DataType.Name(code(dtype)).lower()


def chain(steps, first="x", last="y"):
    """Each step is a node's text, with {} for its input."""
    names = [first, *(f"t{index}" for index in range(len(steps) - 1)), last]
    return " ".join(f"{out} = {step.format(of)}" for step, of, out in zip(steps, names, names[1:], strict=False))


@quick
@given(
    st.lists(st.sampled_from(["bool", "uint8", "int8", "int16", "int32", "int64", "float32"]), min_size=2, max_size=4)
)
def test_casts_keep_their_results(types):
    steps = [f"Cast<to={code(dtype)}>({{}})" for dtype in types]
    # Beyond a type's range, ONNX defines the cast of an integer but not that of a float.
    values = [0, 1, 2, 100, 127] if "float32" in types[:-1] else [0, 1, -1, 127, 128, 255, 256, -129, 70000, 2**24 + 1]
    proto = graphs.parse(f"g (int32[n] x) => ({spelled(types[-1])}[n] y) {{ {chain(steps)} }}")
    cleaned(proto, {"x": np.int32(values)})


@pytest.mark.parametrize(
    ("source", "between", "casts_left"),
    [("float16", "float32", 0), ("int32", "int64", 0), ("float32", "float16", 2), ("int32", "float32", 2)],
)
def test_only_a_lossless_round_trip_goes(source, between, casts_left):
    steps = [f"Cast<to={code(between)}>({{}})", f"Cast<to={code(source)}>({{}})", "Neg({})"]
    proto = graphs.parse(f"g ({spelled(source)}[2] x) => ({spelled(source)}[2] y) {{ {chain(steps)} }}")
    assert operators(cleaned(proto))["Cast"] == casts_left


@quick
@given(st.lists(st.none() | st.permutations(range(3)), min_size=1, max_size=6))
def test_transposes_become_at_most_one(permutations):
    steps = [f"Transpose<perm={list(axes)}>({{}})" if axes else "Transpose({})" for axes in permutations]
    proto = graphs.parse(f"g (float[2, n, 4] x) => (float[?, ?, ?] y) {{ {chain([*steps, 'Neg({})'])} }}")
    assert operators(cleaned(proto, {"x": graphs.normal(2, 3, 4)}))["Transpose"] <= 1


@quick
@given(
    st.sampled_from(["uint8", "int8", "uint16", "int16", "uint32"]),
    st.lists(
        st.sampled_from(["Add({}, k)", "Sub(k, {})", "Mul({0}, {0})", "Div({}, k)", "Transpose({})", "Abs({})"]),
        min_size=1,
        max_size=5,
    ),
)
def test_small_integers_wrap_as_before(dtype, steps):
    kind, limits = spelled(dtype), np.iinfo(dtype)
    proto = graphs.parse(f"g ({kind}[2, 3] x) => ({kind}[?, ?] y) {{ {chain(steps)} }}", k=np.array(77, dtype))
    model = cleaned(proto, {"x": np.array([[limits.min, limits.max, 0], [1, 100, limits.max - 50]], dtype)})
    inside = [value for value in values_in(model.graph) if not (value.is_graph_input() or value.is_graph_output())]
    assert all(value.dtype.numpy() != dtype for value in inside)


@quick
@given(st.sampled_from(["ReduceMax", "ReduceMin"]), st.integers(0, 3), st.sampled_from([-2.0, 0.0, 2.0]))
def test_booleans_are_reduced_in_integers_even_where_there_are_none(operator, columns, threshold):
    text = f"g (bool[4, n] x) => (bool[4, 1] y) {{ y = {operator}(x, axes) }}"
    proto, mask = graphs.parse(text, axes=[1]), X[:, :columns] > threshold
    model = cleaned(proto, *[{"x": mask}][:columns])
    assert operators(model) == {"Cast": 1, operator: 1, "Greater": 1}
    found = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": mask})[0]
    np.testing.assert_array_equal(found[:, 0], mask.any(1) if operator == "ReduceMax" else mask.all(1))


def test_a_scatter_into_small_integers_wraps_as_before():
    text = 'g (uint8[3] x) => (uint8[3] y) { y = ScatterElements<reduction="add">(x, places, more) }'
    proto = graphs.parse(text, places=[0, 0, 2], more=np.uint8([200, 200, 9]))
    model = cleaned(proto, {"x": np.uint8([1, 2, 250])})
    assert next(node for node in model.graph if node.op_type == "ScatterElements").outputs[0].dtype.name == "INT32"


def test_quantization_is_left_alone():
    text = """g (float[4, 6] x) => (float[6, 4] y) {
        q = QuantizeLinear(x, s, z) t = Transpose(q) y = DequantizeLinear(t, s, z) }"""
    model = cleaned(graphs.parse(text, s=np.float32(0.1), z=np.int8(0)), {"x": X})
    assert operators(model) == {"QuantizeLinear": 1, "Transpose": 1, "DequantizeLinear": 1}


LOOKALIKES = {
    "a tiny epsilon": ("z = Sub(x, x) y = Add(z, c)", {"c": np.float32(1e-9)}),
    "a factor near one": ("y = Mul(x, c)", {"c": np.float32(1.000005)}),
    "a one that adds an axis": ("y = Mul(x, c)", {"c": np.ones((1, 1, 1), np.float32)}),
    "halves of an odd size": (
        "o = Slice(x, i0, i5, i1) b = Slice(o, i2, i5, i1) a = Slice(o, i0, i2, i1) y = Concat<axis=1>(b, a)",
        {f"i{n}": [n] for n in (0, 1, 2, 5)},
    ),
    "a scatter that adds": ('e = Exp(x) y = ScatterND<reduction="add">(x, i, e)', {"i": [[0], [1], [2], [3]]}),
    "a size that goes negative": (
        "s = Shape<end=1>(x) d = Add(s, c) a = Abs(d) y = Cast<to=1>(a)",
        {"c": [-9]},
    ),
    "a weight that is transposed twice": (
        "a = Transpose(w) b = Transpose(w) c = Add(a, b) y = MatMul(x, c)",
        {"w": graphs.normal(64, 6)},
    ),
    "a weight to transpose": ("a = Transpose(w) y = MatMul(x, a)", {"w": graphs.normal(64, 6)}),
}


@pytest.mark.parametrize("case", LOOKALIKES)
def test_what_only_looks_redundant_keeps_its_result(case):
    body, weights = LOOKALIKES[case]
    rows = 4 if "scatter" in case else "n"
    cleaned(graphs.parse(f"g (float[{rows}, 6] x) => (float[] y) {{ {body} }}", **weights), {"x": X})


@settings(max_examples=30)
@given(
    st.sampled_from(["AveragePool<", "AveragePool<count_include_pad = 1, ", "MaxPool<"]),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([(1, 0), (1, 1), (0, 0)]),
)
def test_a_window_beyond_its_input_shrinks(pool, size, window, ceil_mode_and_pad):
    ceil_mode, pad = ceil_mode_and_pad
    assume(pad < window and (ceil_mode or window <= size))
    options = f"kernel_shape = [{window}], strides = [{window}], ceil_mode = {ceil_mode}, pads = [{pad}, {pad}]"
    proto = graphs.parse(f"g (float[2, 3, {size}] x) => (float[2, 3, n] y) {{ y = {pool}{options}>(x) }}")
    (node,) = cleaned(proto, {"x": graphs.normal(2, 3, size)}, tolerance=1e-6).graph
    assert list(node.attributes.get_ints("kernel_shape")) == [window if pad else min(size, window)]


def convolution_then(body):
    statistics = {name: np.abs(graphs.normal(3, seed=seed)) + 0.5 for seed, name in enumerate("sbmv")}
    text = f'g (float[n, 3, 4, 4] x) => (float[n, 3, 4, 4] y) {{ ["/stem/Conv"] c = Conv(x, w) {body} }}'
    proto = graphs.parse(text, w=graphs.normal(3, 3, 1, 1), **statistics)
    keep_only_source_modules(model := ir.from_proto(proto))
    return cleaned(ir.to_proto(model), {"x": graphs.normal(2, 3, 4, 4)}, tolerance=1e-5)


def batch_norm(body):
    return operators(convolution_then(body))["BatchNormalization"]


def test_batch_norm_is_fused_only_where_that_is_right():
    assert batch_norm("y = BatchNormalization(c, s, b, m, v)") == 0
    assert batch_norm("a = BatchNormalization(c, s, b, m, v) y = Conv(a, w)") == 1
    assert batch_norm("y, p, q = BatchNormalization<training_mode=1>(c, s, b, m, v)") == 1


def test_a_convolution_keeps_its_name_and_module_when_it_takes_in_a_batch_norm():
    (node,) = convolution_then('["/norm/BatchNormalization"] y = BatchNormalization(c, s, b, m, v)').graph
    assert (node.name, node.metadata_props[SOURCE_MODULE]) == ("/stem/Conv", "stem")


def test_random_draws_are_neither_folded_nor_merged():
    text = "g (float[4] x) => (float[4] y) { a = Bernoulli(p) b = Bernoulli(p) y = Sum(a, b, x) }"
    assert operators(cleaned(graphs.parse(text, p=np.full(4, 0.5, np.float32))))["Bernoulli"] == 2


def test_constants_fold_dead_nodes_go_and_unused_inputs_stay():
    text = """g (float[4, 6] x, bool unused) => (float[4, 6] y) {
        two = Constant<value_float=2.0>() four = Mul(two, two) y = Add(x, four) e = Exp(x)
        dead = If(unused) <then_branch = a () => (float[4, 6] p) { p = Neg(e) },
                           else_branch = b () => (float[4, 6] q) { q = Abs(e) }>
    }"""
    model = cleaned(graphs.parse(text), {"x": X, "unused": np.array(True)})
    assert operators(model) == {"Add": 1}
    assert [value.name for value in model.graph.inputs] == ["x", "unused"]


@pytest.mark.parametrize("inputs", ["float[n, 6] x", "float[-1, 6] x"])
def test_stale_shapes_are_not_baked_in(inputs):
    text = f"g ({inputs}) => (float[1, 6] y) <float[1, 6] r> {{ r = Relu(x) s = Shape(r) y = Expand(one, s) }}"
    model = cleaned(graphs.parse(text, one=np.float32([1])))
    assert operators(model)["Shape"] == 1
    assert not model.graph.outputs[0].shape.is_static()


OLD = {
    "Upsample": (9, 'y = Upsample<mode="linear">(x, s)', {"s": np.float32([1, 1, 2, 2])}),
    "nearest Upsample": (7, "y = Upsample<scales=[1.0, 1.0, 3.0, 3.0]>(x)", {}),
    "Resize": (10, 'y = Resize<mode="linear">(x, s)', {"s": np.float32([1, 1, 1.5, 2])}),
    "enlarging nearest Resize": (10, "y = Resize(x, s)", {"s": np.float32([1, 1, 1.5, 2.5])}),
    "shrinking nearest Resize": (10, "y = Resize(x, s)", {"s": np.float32([1, 1, 0.7, 0.7])}),
    "Softmax": (11, "y = Softmax(x)", {}),
    "constant Softmax": (11, "p = Softmax(w) y = Add(x, p)", {"w": graphs.normal(1, 2, 4, 6)}),
    "Clip, Pad and Slice": (
        9,
        "c = Clip<min=0.0>(x) p = Pad<pads=[0,0,1,1,0,0,1,1]>(c) y = Slice<starts=[0], ends=[1]>(p)",
        {},
    ),
    "a large weight": (9, "y = MatMul(x, w)", {"w": graphs.normal(6, 64)}),
}


@pytest.mark.parametrize("wanted", [None, 20])
@pytest.mark.parametrize("case", OLD)
def test_old_opsets_keep_their_meaning(case, wanted):
    opset, body, weights = OLD[case]
    proto = graphs.parse(f"g (float[n, 2, 4, 6] x) => (float[?, ?, ?, ?] y) {{ {body} }}", opset, **weights)
    model = cleaned(proto, {"x": graphs.normal(2, 2, 4, 6)}, tolerance=1e-6, opset=wanted)
    assert model.opset_imports[""] == (wanted or (13 if opset < 10 else opset))


@pytest.mark.parametrize(("opset", "wanted", "node"), [(20, 17, "Gelu"), (11, 13, "Hardmax<axis=0>")])
def test_a_conversion_that_cannot_be_right_is_refused(opset, wanted, node):
    proto = graphs.parse(f"g (float[4, 6] x) => (float[4, 6] y) {{ y = {node}(x) }}", opset)
    with pytest.raises(RecipeError, match=f"(?s){node[:4]}.*Set cleanup.opset to {opset}"):
        cleaned(proto, opset=wanted)


def test_float64_becomes_float32_also_in_a_loop():
    text = """g (double[4] x) => (double[4] y) {
        c = Clip(x, lowest) y = Loop(three, , c) <body = b (int64 i, bool go, double[4] v) => (bool on, double[4] w) {
            on = Identity(go) f = Cast<to=11>(i) w = Add(v, f) }>
    }"""
    proto = graphs.parse(text, lowest=np.finfo(np.float64).min, three=np.int64(3))
    model = cleaned(proto, {"x": np.float64([1, 2, 3, 0.1])}, tolerance=1e-6)
    assert {v.name for g in model.graphs() for v in values_in(g) if v.dtype == ir.DataType.DOUBLE} == {"x", "y"}


@pytest.mark.parametrize("constant", [1e300, 1e-300])
def test_a_float64_constant_that_does_not_fit_is_named(constant):
    proto = graphs.parse("g (double[4] x) => (double[4] y) { [scaling] y = Mul(x, k) }", k=np.float64(constant))
    with pytest.raises(StageError, match="`k`, read by Mul `scaling`"):
        cleaned(proto)


def squeezing(shape, axis, then="y = Neg(squeezed)"):
    """As PyTorch's TorchScript exporter writes x.squeeze(axis)."""
    text = f"""g (float{shape} x) => (float[] y) {{
        shape = Shape(x) size = Gather(shape, axis) is_one = Equal(size, one)
        ["/head/pool/If"] squeezed = If(is_one) <
            then_branch = a () => (float[] less) {{ less = Squeeze(x, axes) }},
            else_branch = b () => (float[] same) {{ same = Identity(x) }}>
        {then}
    }}"""
    return graphs.parse(text, axis=np.int64(axis), axes=[axis], one=np.int64(1), flat=[-1, 3])


@pytest.mark.parametrize(
    ("proto", "profiles", "shapes"),
    [
        (squeezing("[n, 1]", 1), [], [(1, 1), (4, 1)]),
        (squeezing("[n, 3]", 0, "y = Reshape(squeezed, flat)"), [], [(1, 3), (4, 3)]),
        (squeezing("[n, 3]", 0), [{"n": (2, 4, 8)}, {"n": (16, 16, 16)}], [(2, 3), (16, 3)]),
        (squeezing("[n, 3]", 0), [{"n": (1, 1, 1)}], [(1, 3)]),
    ],
)
def test_a_squeezing_if_folds_where_provable(proto, profiles, shapes):
    model = cleaned(proto, *({"x": graphs.normal(*shape)} for shape in shapes), profiles=profiles)
    assert "If" not in operators(model)


@pytest.mark.parametrize("profiles", [[{"n": (1, 4, 8)}], [{"n": (1, 1, 1)}, {"n": (2, 2, 2)}]])
def test_a_squeezing_if_stays_where_not(profiles):
    model = cleaned(squeezing("[n, 3]", 0), {"x": X[:1, :3]}, {"x": X[:, :3]}, profiles=profiles)
    assert branches.ifs_of_two_ranks(model) == ["If `/head/pool/If` gives rank 1 or 2"]


def test_nodes_keep_their_module_and_get_unique_names_and_types():
    text = """g (uint8[n, 6] x, bool c) => (float[?] y) {
        [same] a = Add(x, x) [same] f = Cast<to=1>(a) r = Reshape(f, wide) s = Reshape(r, flat)
        y = If(c) <then_branch = a () => (float[?] p) { [same] p = Neg(s) },
                   else_branch = b () => (float[?] q) { [same] q = Abs(s) }>
    }"""
    model = ir.from_proto(graphs.parse(text, 14, wide=[-1, 2], flat=[-1]))
    for node in model.graph.all_nodes():
        node.metadata_props[SOURCE_MODULE] = f"module.{node.op_type}"
    result = cleaned(ir.to_proto(model), opset=20)
    nodes = list(result.graph.all_nodes())
    assert len({node.name for node in nodes}) == len(nodes)
    assert all(value.dtype for node in nodes for value in node.outputs)
    modules = {node.op_type: node.metadata_props[SOURCE_MODULE] for node in nodes}
    assert all(modules[operator] == f"module.{operator}" for operator in ("Add", "Reshape", "If", "Neg", "Abs"))


def test_a_pass_that_breaks_is_named():
    model = ir.from_proto(graphs.parse("g (float[2] x) => (float[2] y) { y = Cast(x) }"))
    with pytest.raises(StageError, match=r"the cleanup pass `check the exported graph` broke.*'to'"):
        cleaning.Cleaner(model, lambda text: None).reshape()
