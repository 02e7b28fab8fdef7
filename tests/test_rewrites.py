"""`cleanup.rewrite`, and the passes that spare a transformer needless work. Each must keep the results."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import graphs
from tests.test_cleanup_passes import cleaned, operators
from tests.test_fusions import quick

WIDTH = 32


def convolution(channels, size, kernel, stride, pads, has_bias, rewrite):
    attributes = f"strides = {[stride] * 2}, pads = {list(pads)}"
    node = f"y = Conv<{attributes}>(x, w{', b' * has_bias})"
    text = f"g (float[n, {channels}, {size[0]}, {size[1]}] x) => (float[] y) {{ {node} }}"
    weights = {"w": graphs.normal(5, channels, *kernel, seed=1)} | ({"b": graphs.normal(5)} if has_bias else {})
    feeds = [{"x": graphs.normal(batch, channels, *size)} for batch in (1, 3)]
    return operators(cleaned(graphs.parse(text, **weights), *feeds, tolerance=1e-4, rewrite=[rewrite]))


@quick
@given(st.integers(1, 4), st.tuples(*[st.integers(3, 8)] * 2), st.tuples(*[st.integers(0, 3)] * 4), st.booleans())
def test_a_stem_gives_the_same_whatever_its_kernel_and_pads(channels, kernel, pads, has_bias):
    assert convolution(channels, (12, 16), kernel, 2, pads, has_bias, "stem")["SpaceToDepth"] == 1


@pytest.mark.parametrize(("channels", "size", "stride"), [(5, (12, 12), 2), (3, (13, 12), 2), (3, (12, 12), 1)])
def test_other_convolutions_are_no_stem(channels, size, stride):
    assert not convolution(channels, size, (3, 3), stride, [1] * 4, True, "stem")["SpaceToDepth"]


@pytest.mark.parametrize(
    ("size", "pad", "has_bias", "left"),
    [((8, 12), 0, True, 0), ((4, 8), 0, False, 0), ((8, 8), 1, True, 1), ((9, 8), 0, True, 1)],
)
def test_patches_become_a_product_where_they_tile_the_image(size, pad, has_bias, left):
    assert convolution(3, size, (4, 4), 4, [pad] * 4, has_bias, "patches")["Conv"] == left


def encoder(biases="nqkvo", fill=None, keys="x", end="y = Identity(out)", outputs="float[] y"):
    """One layer with two heads. With `keys="memory"` it attends to another sequence."""
    steps, weights = [], {"gain": graphs.normal(WIDTH, seed=9), "root": np.float32(4), "zero": np.float32(0)}
    steps += [f"normed = LayerNormalization(x, gain{', offset' * ('n' in biases)})"]
    weights["offset"] = graphs.normal(WIDTH, seed=10)

    def linear(name, source):
        weights[f"w{name}"] = graphs.normal(WIDTH, WIDTH, seed=ord(name)) / 6
        weights[f"b{name}"] = graphs.normal(WIDTH, seed=2 * ord(name))
        steps.append(f"p{name} = MatMul({source}, w{name})")
        steps.append(f"{name} = Add(b{name}, p{name})" if name in biases else f"{name} = Identity(p{name})")

    for name in "qkv":
        linear(name, "normed" if name == "q" or keys == "x" else keys)
        order = "0, 2, 3, 1" if name == "k" else "0, 2, 1, 3"
        steps += [f"s{name} = Reshape({name}, heads)", f"h{name} = Transpose<perm = [{order}]>(s{name})"]
    steps += ["product = MatMul(hq, hk)", "scores = Div(product, root)"]
    steps += ["mask = Where(keep, zero, fill)", "masked = Add(scores, mask)"] if fill else ["masked = Identity(scores)"]
    steps += ["shares = Softmax(masked)", "mixed = MatMul(shares, hv)", "back = Transpose<perm = [0, 2, 1, 3]>(mixed)"]
    steps += ["joined = Reshape(back, rows)"]
    linear("o", "joined")
    steps += ["summed = Add(o, x)", "out = Gelu(summed)", end]
    weights |= {"heads": [0, 0, 2, 16], "rows": [0, 0, WIDTH], "fill": np.float32(fill or 0), "first": 0, "last": -1}
    length = "length" if keys == "x" else "other"
    inputs = f"float[n, length, {WIDTH}] x, float[n, other, {WIDTH}] memory, bool[n, 1, 1, {length}] keep"
    text = f"g ({inputs}) => ({outputs}) {{ {' '.join(steps)} }}"
    return graphs.parse(text, **{name: value for name, value in weights.items() if name in text})


def feeds(keys="x"):
    for batch, length in ((1, 3), (3, 5)):
        keep = graphs.normal(batch, 1, 1, length if keys == "x" else 7) > 0
        keep[..., 0] = True
        yield {"x": graphs.normal(batch, length, WIDTH), "memory": graphs.normal(batch, 7, WIDTH, seed=1), "keep": keep}


@quick
@given(
    st.sets(st.sampled_from("nqkvo")), st.sampled_from([None, -1e4, -3e38]), st.sampled_from(["x", "memory"]), st.data()
)
def test_sequence_first_gives_the_same(biases, fill, keys, data):
    seen = data.draw(st.sampled_from(["", "v", "k", "joined", "po", "normed"]))
    proto = encoder(biases, fill, keys, outputs="float[] y" + f", float[] {seen}" * bool(seen))
    model = cleaned(proto, *feeds(keys), tolerance=2e-5, rewrite=["sequence_first"])
    assert not operators(model)["Attention"]
    assert next(node for node in model.graph if node.op_type == "Gelu").outputs[0].shape[0].value == "length"


def test_queries_keys_and_values_are_bare_products_of_one_tensor():
    model = cleaned(encoder(), *feeds(), tolerance=2e-5, rewrite=["sequence_first"])
    (normalizing,) = (node for node in model.graph if node.op_type == "LayerNormalization")
    products = normalizing.outputs[0].consumers()
    assert [[after.op_type for after in node.successors()] for node in products] == [["Reshape"]] * 3


@pytest.mark.parametrize("verdict", ["unverified", pytest.param("passed", marks=pytest.mark.gpu)])
def test_a_rewritten_transformer_reaches_an_engine(project, verdict):
    onnx.save(encoder(), project / "model.onnx")
    project.recipe("""
        model: {path: model.onnx}
        cleanup: {rewrite: [sequence_first, tanh_gelu]}
        build:
          precision: fp16
          profiles: [{n: [1, 2, 40], length: [1, 5, 9], other: 7}, {n: 3, length: 1, other: 7}]
        benchmark: false
    """)
    result = project.publish().expect(0).result
    assert result["verdict"] == verdict
    assert all(each["places"] for each in result["cleanup"]["passes"] if each["pass"].startswith("rewrite"))


def test_a_mask_that_may_hide_a_whole_row_is_left_to_the_attention_operator():
    assert operators(cleaned(encoder(fill=-np.inf), *feeds(), tolerance=2e-5, rewrite=["sequence_first"]))["Attention"]


def test_tanh_gelu_is_as_close_as_it_says():
    proto = graphs.parse("g (float[2001] x) => (float[2001] y) { y = Gelu(x) }")
    model = cleaned(proto, {"x": np.linspace(-8, 8, 2001, dtype=np.float32)}, tolerance=5e-4, rewrite=["tanh_gelu"])
    assert model.graph[0].attributes.get_string("approximate") == "tanh"


@pytest.mark.parametrize(
    ("end", "outputs", "rank"),
    [
        ("y = Gather<axis = 1>(out, first)", "float[] y", 2),
        ("y = Gather<axis = -2>(out, last)", "float[] y", 2),
        ("y = Gather<axis = 2>(out, first)", "float[] y", 3),
        ("y = Gather<axis = 1>(out, first)", "float[] y, float[] out", 3),
        ("y = Gather<axis = 1>(out, first) z = Gather<axis = 1>(out, last)", "float[] y, float[] z", 3),
    ],
)
def test_a_token_is_selected_early_where_nothing_needs_the_others(end, outputs, rank):
    model = cleaned(encoder(end=end, outputs=outputs), *feeds(), tolerance=2e-5)
    assert len([node for node in model.graph if node.op_type == "MatMul"][-1].outputs[0].shape) == rank


@pytest.mark.parametrize(
    ("keep", "sizes", "left"), [([True, True], "own", 0), ([True, False], "own", 1), ([True, True], "more", 1)]
)
def test_a_mask_that_masks_nothing_is_dropped_unless_it_adds_samples(keep, sizes, left):
    text = f"""g (float[n, 2] x, float[m, 2] other) => (float[] y) {{
        own = Shape(x)
        more = Shape(other)
        all = Expand(keep, {sizes})
        mask = Where(all, zero, fill)
        masked = Add(mask, x)
        y = Softmax(masked)
    }}"""
    proto = graphs.parse(text, keep=keep, zero=np.float32(0), fill=np.float32(-1e9))
    assert operators(cleaned(proto, {"x": graphs.normal(1, 2), "other": graphs.normal(3, 2)}))["Add"] == left


def test_two_masks_whose_sum_overflows_are_left_to_the_attention_operator():
    proto = encoder(fill=-3e38)
    (masking,) = (node for node in proto.graph.node if node.output[0] == "masked")
    proto.graph.node.insert(list(proto.graph.node).index(masking), onnx.helper.make_node("Add", ["mask"] * 2, ["both"]))
    masking.input[1] = "both"
    assert operators(cleaned(proto, *feeds(), tolerance=2e-5, rewrite=["sequence_first"]))["Attention"]


def test_a_mask_that_adds_axes_to_a_product_with_a_vector_stays():
    text = "g (float[1, 3, 4, 8] x) => (float[] y) { s = MatMul(x, v) masked = Add(s, mask) y = Softmax(masked) }"
    proto = graphs.parse(text, v=graphs.normal(8), mask=np.zeros((3, 1, 1), np.float32))
    assert operators(cleaned(proto, {"x": graphs.normal(1, 3, 4, 8)}))["Add"] == 1
