"""`cleanup.fuse`, and the Attention operator on its way to an engine."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import graphs
from tests.test_cleanup_passes import cleaned, operators
from trtflow.graph import attention
from trtflow.graph.session import Session
from trtflow.graph.shapes import infer_shapes

quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)
ALL = ["attention", "normalization", "gelu"]
NUMBERS = {
    "zero": 0, "one": 1, "two": 2, "three": 3, "four": 4, "half": 0.5, "quarter": 0.25, "epsilon": 1e-5,
    "root2": 2**0.5, "root_half": 0.5**0.5, "slope": (2 / np.pi) ** 0.5, "cubic": 0.044715,
    "nearly_root2": 1.4142, "low": -1e9, "lowest": -1e35, "never": -np.inf,
}  # fmt: skip
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    "last": np.array([-1]),
    "gain": graphs.normal(8, seed=1),
    "shift": graphs.normal(8, seed=2),
    "wide": graphs.normal(2, 1, 1, 8, seed=3),
}


def fused(inputs, steps, feed, opset=18):
    """The operators that are left, after ONNX Runtime has found the results the same."""
    declared = ", ".join(f"{dtype}[{', '.join(map(str, shape))}] {name}" for name, (dtype, shape) in inputs.items())
    text = f"g ({declared}) => (float[] y) {{ {' '.join(steps)} }}"
    used = {name: array for name, array in CONSTANTS.items() if name in text}
    return operators(cleaned(graphs.parse(text, opset, **used), feed, tolerance=2e-5, fuse=ALL))


def either_way(draw, result, operator, *operands):
    return f"{result} = {operator}({', '.join(draw(st.permutations(operands)))})"


def attend(scoring, shapes, declared=None, after=("w = Softmax(s)",)):
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    if "keep" in feed:
        feed["keep"] = feed["keep"] > -0.5
        feed["keep"][..., 0] = True
    types = {name: "bool" if name == "keep" else "float" for name in shapes}
    inputs = {name: (types[name], (declared or shapes)[name]) for name in shapes}
    return fused(inputs, [*scoring, *after, "y = MatMul(w, v)"], feed)


@quick
@given(st.data())
def test_attention_is_fused_however_it_is_spelled_and_broadcast(data):
    draw = data.draw

    def shape(*sizes):
        return [draw(st.sampled_from([size, size, 1])) for size in sizes]

    shapes = {"q": [*shape(2, 3, 4), 16], "k": [*shape(2, 3), 5, 16], "v": [*shape(2, 3), 5, 16]}
    steps = ["t = Transpose <perm = [0, 1, 3, 2]> (k)"]
    steps += draw(
        st.sampled_from(
            [
                ["s0 = MatMul(q, t)"],
                ["p = MatMul(q, t)", "s0 = Div(p, four)"],
                ["p = MatMul(q, t)", "s0 = Mul(quarter, p)"],
                ["a = Mul(q, half)", "b = Mul(half, t)", "s0 = MatMul(a, b)"],
            ]
        )
    )
    masks = draw(st.lists(st.sampled_from(["bias", "keep"]), unique=True))
    for at, name in enumerate(masks):
        shapes[name] = shape(2, 3, 4, 5)[draw(st.integers(0, 3)) :]
        fill = draw(st.sampled_from(["lowest", "never"]))
        adding = either_way(draw, f"s{at + 1}", "Add", f"s{at}", name)
        steps.append(adding if name == "bias" else f"s{at + 1} = Where(keep, s{at}, {fill})")
    after = draw(st.sampled_from([["w = Softmax(s)"], ["u = Softmax(s)", "n = IsNaN(u)", "w = Where(n, zero, u)"]]))
    # Sizes that the file leaves open can differ when it runs.
    declared = {
        name: [size if size == 16 else draw(st.sampled_from([size, f"n{size}", "?"])) for size in sizes]
        for name, sizes in shapes.items()
    }
    left = attend([*steps, f"s = Identity(s{len(masks)})"], shapes, declared, after)
    assert (left["Attention"], left["Softmax"], left["MatMul"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("steps", "after", "head"),
    [
        (["s = Where(keep, p, low)"], "w = Softmax(s)", 16),
        (["m = Where(keep, p, lowest)", "s = Mul(m, half)"], "w = Softmax(s)", 16),
        (["s = Add(p, p)"], "w = Softmax(s)", 16),
        (["s = Div(four, p)"], "w = Softmax(s)", 16),
        (["s = Mul(p, half)"], "w = Softmax <axis = 2> (s)", 16),
        (["s = Mul(p, half)"], "u = Softmax(s) n = IsNaN(u) w = Where(n, one, u)", 16),
        (["s = Mul(p, half)"], "w = Softmax(s)", 12),
    ],
)
def test_what_only_resembles_attention_or_has_no_kernel_stays(steps, after, head):
    shapes = {"q": [2, 2, 4, head], "t": [2, 2, head, 4], "v": [2, 2, 4, head], "keep": [4, 4]}
    assert not attend(["p = MatMul(q, t)", *steps], shapes, after=[after])["Attention"]


@pytest.mark.parametrize(("batch", "heads", "reshapes"), [(2, 3, 0), (3, 2, 2)])
def test_a_key_transposed_in_three_axes_is_taken_as_it_was_unless_that_regroups_it(batch, heads, reshapes):
    steps = [
        "flat = Constant <value_ints = [-1, 5, 16]> () a = Reshape(k, flat) b = Transpose <perm = [0, 2, 1]> (a)",
        f"back = Constant <value_ints = [{batch}, {heads}, 16, 5]> () t = Reshape(b, back) s = MatMul(q, t)",
    ]
    left = attend(steps, {"q": [batch, heads, 4, 16], "k": [2, 3, 5, 16], "v": [batch, heads, 5, 16]})
    assert (left["Attention"], left["Reshape"], left["Expand"]) == (1, reshapes, 0)


def on_features(steps, opset=18):
    return fused({"x": ("float", ["batch", 3, 8])}, steps, {"x": graphs.normal(2, 3, 8) * 2}, opset)


@quick
@given(st.data())
def test_gelu_is_fused_only_with_the_right_constants(data):
    draw = data.draw
    tanh = ["m = Mul(c, cubic)", "a = Add(x, m)", "u = Mul(slope, a)", "e = Tanh(u)"]
    is_gelu, steps = draw(
        st.sampled_from(
            [
                (True, ["u = Div(x, root2)", "e = Erf(u)"]),
                (True, ["u = Mul(root_half, x)", "e = Erf(u)"]),
                (True, ["c = Pow(x, three)", *tanh]),
                (True, ["s = Mul(x, x)", "c = Mul(s, x)", *tanh]),
                (False, ["u = Div(x, nearly_root2)", "e = Erf(u)"]),
                (False, ["c = Pow(x, two)", *tanh]),
            ]
        )
    )
    factor = draw(st.sampled_from(["half", "half", "quarter"]))
    first, second, third = draw(st.permutations(["x", "gate", factor]))
    steps = [*steps, either_way(draw, "gate", "Add", "e", "one"), f"p = Mul({first}, {second})"]
    left = on_features([*steps, either_way(draw, "y", "Mul", "p", third)])
    assert left == {"Gelu": 1} if is_gelu and factor == "half" else not left["Gelu"]


@quick
@given(st.data())
def test_normalizations_are_fused_only_with_one_weight_for_each_feature(data):
    draw, opset = data.draw, data.draw(st.sampled_from([13, 18]))
    is_centred = draw(st.booleans())
    mean = "ReduceMean({}, last)" if opset == 18 else f"ReduceMean <axes = [{draw(st.sampled_from([-1, 2]))}]> ({{}})"
    square = draw(st.sampled_from(["Pow(d, two)", "Mul(d, d)", "Pow(d, four)"]))
    gain, shift = draw(st.sampled_from(["gain", "gain", "wide"])), draw(st.sampled_from(["shift", "x"]))
    steps = [f"m = {mean.format('x')}", "d = Sub(x, m)"] if is_centred else ["d = Identity(x)"]
    steps += [f"s = {square}", f"v = {mean.format('s')}", either_way(draw, "e", "Add", "v", "epsilon"), "r = Sqrt(e)"]
    inverse = draw(st.sampled_from([None, "Reciprocal(r)", *["Div(one, r)"] * (not is_centred)]))
    steps += [f"i = {inverse}", either_way(draw, "n", "Mul", "d", "i")] if inverse else ["n = Div(d, r)"]
    left = on_features(
        [*steps, either_way(draw, "g", "Mul", "n", gain), either_way(draw, "y", "Add", "g", shift)], opset
    )
    if gain == "wide" or "four" in square:
        assert left["Sqrt"] == 1
    elif is_centred:
        assert left == {"LayerNormalization": 1} | ({"Add": 1} if shift == "x" else {})
    else:
        assert left == {"RMSNormalization": 1, "Add": 1}


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        ("y = Attention <is_causal = 1> (q, k, v, m)", [(2, 4, 3, 8), (2, 2, 3, 8), (2, 2, 3, 4), (3, 3)]),
        ("y = Attention <q_num_heads = 2, kv_num_heads = 2, softcap = 2.0> (q, k, v)", [(2, 3, 8)] * 3),
        ('y, pk, pv = Attention(q, k, v, "", m, m)', [(1, 2, 3, 8)] * 4),
        ('y, "", "", s = Attention(q, k, v)', [(1, 2, 3, 8)] * 3),
    ],
)
def test_attention_written_out_gives_the_same(tmp_path, call, shapes):
    feed = {name: graphs.normal(*shape, seed=ord(name)) for name, shape in zip("qkvm", shapes, strict=False)}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    outputs = ", ".join(f"float[] {name}" for name in call.partition(" =")[0].split(", ") if name != '""')
    model = ir.load(graphs.save(tmp_path / "fused.onnx", f"g ({inputs}) => ({outputs}) {{ {call} }}", 23))
    infer_shapes(model)
    attention.write_out(model, attention.attention_nodes(model))
    ir.save(model, tmp_path / "plain.onnx")
    assert not operators(model)["Attention"]
    actual = Session(tmp_path / "plain.onnx").run(feed)
    for name, expected in Session(tmp_path / "fused.onnx").run(feed).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5)


def published(project, variant):
    return operators(ir.from_proto(onnx.load(project.out / variant / "model.onnx")))


def test_fp16_keeps_attention_in_fp32_where_scores_overflow_or_a_row_is_all_padding(project):
    graphs.save(
        project / "model.onnx",
        """g (float[batch, 2, 4, 16] x, bool[batch, 1, 1, 4] keep) => (float[batch, 2, 4, 16] y) {
            t = Transpose <perm = [0, 1, 3, 2]> (x)
            p = MatMul(x, t)
            scaled = Mul(p, small)
            s = Where(keep, scaled, lowest)
            w = Softmax(s)
            padded = MatMul(w, x)
            plain = Attention(x, x, x)
            large = Mul(x, gain)
            overflowing = Attention(large, large, x)
            y = Sum(padded, plain, overflowing)
        }""",
        opset=23,
        small=np.float32(0.25),
        lowest=np.finfo(np.float32).min,
        gain=np.float32(200),
    )
    keep = np.arange(4) < np.reshape([4, 2, 0, 1], (4, 1, 1, 1))
    np.savez(project / "samples.npz", x=graphs.normal(4, 2, 4, 16), keep=keep)
    project.recipe(graphs.CLASSIFIER_RECIPE + "data: samples.npz\ncleanup: {fuse: attention}")
    project.apply("--until", "export", "--set", "cleanup.fuse=gelu").expect(0)
    run = project.publish().expect(0)
    assert "export" in run.stages("cached")
    precision = run.variant["precision"]
    reasons = [entry["reason"] for entry in precision["kept"] if entry["operator"] == "Attention"]
    assert reasons[0] == "the gate fails without it"
    assert "/scores` reaches" in reasons[1]
    assert precision["multiply_adds"] == {"float32": 0.6667, "float16": 0.3333}
    assert len(precision["attention_written_out"]) == 2
    assert published(project, "fp16")["Attention"] == 1


TRANSFORMERS = """
import torch
import transformers as t

class Three(torch.nn.Module):
    def __init__(self):
        super().__init__()
        same = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.2)
        same |= dict(vocab_size=50, intermediate_size=32, use_cache=False)
        self.bert = t.BertModel(t.BertConfig(attn_implementation="eager", **same))
        self.vit = t.ViTModel(t.ViTConfig(image_size=8, patch_size=4, **same))
        self.gpt = t.GPT2Model(t.GPT2Config(n_positions=16, **same))

    def forward(self, ids, attention_mask, images):
        texts = (model(ids, attention_mask=attention_mask)[0] for model in (self.bert, self.gpt))
        return *texts, self.vit(images)[0]
"""


@pytest.mark.slow
def test_exported_and_fused_attention_reach_an_engine(project):
    pytest.importorskip("transformers")
    project.write("net.py", TRANSFORMERS)
    project.recipe(
        """
        model: {factory: net.py:Three}
        inputs:
          ids: {shape: [batch, sequence], dtype: int64, range: [0, 49]}
          attention_mask: {shape: [batch, sequence], dtype: int64}
          images: {shape: [batch, 3, 8, 8]}
        outputs: [bert, gpt, vit]
        export: {opset: 23}
        cleanup: {fuse: [attention, gelu]}
        build:
          precision: [fp32, fp16]
          profiles:
            - {batch: [1, 2, 4], sequence: [2, 8, 16]}
        """
    )
    run = project.publish().expect(0)
    notes = {entry["pass"]: entry["note"] for entry in run.result["cleanup"]["passes"]}
    assert (notes["fuse attention"], notes["fuse gelu"]) == ("1 fused", "1 fused")
    assert (published(project, "fp16")["Attention"], published(project, "fp32")["Attention"]) == (3, 0)
    assert run.result["variants"][1]["precision"]["multiply_adds"] == {"float16": 1}


def test_fusing_needs_its_opset(project):
    project.recipe(graphs.CLASSIFIER_RECIPE + "cleanup: {fuse: attention, opset: 17}")
    project.apply().expect(2, "needs opset 23")
