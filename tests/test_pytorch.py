"""PyTorch models, from the user's files to a checked graph."""

import collections
import dataclasses
import importlib.util
import subprocess
import sys

import pytest
import torch

from trtflow import RecipeError
from trtflow.frameworks.formats import Format
from trtflow.frameworks.pytorch.adapter import Adapter
from trtflow.frameworks.pytorch.opening import from_file
from trtflow.signature import Signature, Tensor

BATCHES = "build: {profiles: [{batch: {min: 1, opt: 4, max: 8}}]}"


def with_forward(project, body):
    project.write(
        "net.py",
        f"""
        import torch
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.head = torch.nn.Linear(4, 4)
            def forward(self, x):
                {body}
    """,
    )
    project.recipe(f"model: {{factory: net.py:Net}}\ninputs: {{x: {{shape: [batch, 4]}}}}\n{BATCHES}")


def python(project, program):
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], cwd=project.folder, check=True)


def with_a_tiny_bert(project, *lines):
    config = "config = t.BertConfig(vocab_size=99, hidden_size=32, num_hidden_layers=1, num_attention_heads=2)"
    python(project, "\n".join(["import transformers as t", config, *lines]))


@pytest.mark.slow
def test_torchscript_that_a_factory_loads_and_files_that_a_data_loader_reads_count(project):
    saving = "import torch; torch.jit._trace.trace(torch.nn.Linear(4, 4), torch.ones(2, 4)).save('saved.pt')"
    python(project, saving)
    project.write("gain.txt", "1")
    project.write(
        "net.py",
        """
        import torch
        def build():
            return torch.jit._serialization.load("saved.pt")
        def samples():
            def read(rows):
                return {"x": torch.randn(4, 4) * float(open("gain.txt").read())}
            yield from torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=read)
    """,
    )
    project.recipe("{model: {factory: net.py:build}, inputs: {x: {shape: [4, 4]}}, data: net.py:samples}")
    project.apply("--until", "reference").expect(0)
    project.write("gain.txt", "2")
    assert project.apply("--until", "reference").expect(0).reason("reference") == "gain.txt changed"
    python(project, saving)
    assert "saved.pt" in project.apply("--until", "export").expect(0).reason("export")


def test_a_factory_is_exported_once_and_again_only_for_what_it_read(project):
    project.write("layers.py", "from torch import nn\nAct = nn.ReLU")
    project.write(
        "net.py",
        """
        import safetensors.torch
        from torch import nn
        from layers import Act
        def build(width):
            net = nn.Sequential(nn.Linear(4, width), Act(), nn.Dropout(0.5), nn.BatchNorm1d(width))
            net[0].load_state_dict(safetensors.torch.load_file("first.safetensors"))
            return net
    """,
    )
    save = (
        "import torch, safetensors.torch as s; s.save_file(torch.nn.Linear(4, 512).state_dict(), 'first.safetensors')"
    )
    python(project, save)
    project.recipe(f"model: {{factory: net.py:build, args: {{width: 512}}}}\ninputs: {{x: [batch, 4]}}\n{BATCHES}")

    first = project.publish().expect(0)
    assert first.result["export"]["exporter"] == "dynamo"
    assert str(project.folder).encode() not in (project.out / "fp32/model.onnx").read_bytes()
    assert "export" in project.check("--set", "build.profiles.0.batch=[2, 3, 5]").expect(0).stages("cached")

    project.write("layers.py", "from torch import nn  # a comment\nAct = nn.ReLU")
    commented = project.publish().expect(0)
    assert (commented.stages("ran"), commented.reason("export")) == ({"export"}, "layers.py changed")

    (project / "first.safetensors").write_bytes(b"not any more")
    project.publish().expect(2, "net.py", "line 6, in build")


@pytest.mark.parametrize(
    ("body", "exporter"),
    [
        ("return torch.stack([self.head(row) for row in x])", "torchscript"),
        ("return x * (2 if len(x) > 4 else 3)", "dynamo"),
    ],
)
def test_a_size_that_the_code_bakes_in_is_named(project, body, exporter):
    with_forward(project, body)
    run = project.check().expect(1, "export is the first stage that diverges", "`batch` seems baked in")
    assert run.result["export"]["exporter"] == exporter
    assert ("since the dynamo one" in run.stderr) == (exporter != "dynamo")
    assert ("dynamo" in run.result["export"]["exporters_that_failed"]) == (exporter != "dynamo")


def test_an_input_or_a_repeated_tensor_can_be_an_output(project):
    with_forward(project, "y = self.head(x); return {'a': y, 'b': y, 'same': x}")
    signature = project.check().expect(0).result["cleanup"]["signature"]
    assert [tensor["name"] for tensor in signature["outputs"]] == ["a", "b", "same"]


@pytest.mark.parametrize("source", ["{factory: net.py:Net}", "{path: traced.pt}"])
def test_arithmetic_on_masks_from_the_torchscript_exporter_builds(project, source):
    sums = "m.cumsum(1) * m, x.cumsum(1), m.cumsum(1, dtype=torch.float32)"
    with_forward(project, f"m = x > 0; return {sums}, m.amax(1), torch.maximum(m + (x < -1), m)")
    python(project, "import net, torch; torch.jit._trace.trace(net.Net(), torch.ones(2, 4)).save('traced.pt')")
    run = project.publish("--set", f"model={source}", "--set", "export.exporter=torchscript").expect(0)
    outputs = run.result["export"]["signature"]["outputs"]
    assert [tensor["dtype"] for tensor in outputs] == ["int64", "float32", "float32", "bool", "bool"]


def test_a_reference_that_is_random_is_an_error(project):
    with_forward(project, "return torch.nn.functional.dropout(self.head(x), 0.5)")
    project.check("--set", "export.exporter=torchscript").expect(2, "differs between two runs")


def test_when_both_exporters_fail_each_gives_its_reason(project):
    with_forward(project, "return torch.linalg.eigvalsh(x.T @ x)")
    project.check().expect(4, "dynamo:", "torchscript:", "eigh")


@pytest.mark.parametrize(
    ("saving", "trust"),
    [
        ("torch.save({'model': net, 'epoch': 1}, 'saved')", True),
        ("torch.jit._script.script(net).save('saved')", False),
        (
            "n = torch.export.Dim('n'); x = torch.ones(2, 4); "
            "program = torch.export.export(net, (x,), {'gain': x + 1}, dynamic_shapes=({0: n}, {0: n})); "
            "torch.export.save(program, open('saved', 'wb'))",
            False,
        ),
    ],
    ids=["pickled", "torchscript", "exported"],
)  # fmt: skip
@pytest.mark.slow
def test_a_whole_saved_model_goes_from_init_to_a_checked_graph(project, saving, trust):
    project.write(
        "net.py",
        """
        import torch
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.head = torch.nn.Linear(4, 4)
            def forward(self, x, gain):
                return {"scaled": self.head(x) * gain, "plain": self.head(x)}
    """,
    )
    python(project, f"import torch, net; net = net.Net().eval(); {saving}")
    if trust:
        project.run("init", "saved").expect(2, "net.Net", "--trust")
    project.run("init", "saved", *["--trust"] * trust).expect(0)

    signature = project.check().expect(0).result["export"]["signature"]
    assert [(tensor["name"], tensor["shape"]) for tensor in signature["inputs"]] == [
        ("x", ["batch", 4]),
        ("gain", ["batch", 4]),
    ]
    assert [tensor["name"] for tensor in signature["outputs"]] == ["scaled", "plain"]


@pytest.mark.slow
def test_a_transformers_folder_with_a_dynamic_sequence(project):
    with_a_tiny_bert(project, 't.BertModel(config).save_pretrained("bert")')
    project.recipe("""
        model: {hub: bert}
        build: {precision: fp16, profiles: [{batch: [1, 2, 4], sequence: [4, 8, 16]}]}
    """)
    run = project.publish().expect(0)
    assert run.variant["accuracy"][0]["passed"]
    assert [t["name"] for t in run.result["export"]["signature"]["outputs"]] == ["last_hidden_state", "pooler_output"]
    project.check("--set", "model.class=BertForSequenceClassification").expect(2, "classifier.bias", "would be random")


@pytest.mark.slow
def test_a_config_that_names_a_head_which_was_never_saved(project):
    with_a_tiny_bert(
        project,
        't.BertModel(config).save_pretrained("bare")',
        't.BertForSequenceClassification(config).save_pretrained("other")',
        'config.architectures = ["BertForMaskedLM"]',
        'config.save_pretrained("bare")',
        'config.save_pretrained("other")',
    )
    project.recipe("""
        model: {hub: bare}
        build: {profiles: [{batch: 2, sequence: 8}]}
    """)
    outputs = project.check().expect(0).result["export"]["signature"]["outputs"]
    assert [tensor["name"] for tensor in outputs] == ["last_hidden_state", "pooler_output"]
    project.check("--set", "model.hub=other").expect(2, "would be random", "model.class")


@pytest.mark.slow
def test_a_pooler_that_was_never_saved_is_left_out(project):
    with_a_tiny_bert(project, 't.BertForMaskedLM(config).save_pretrained("bert")')
    project.recipe("""
        model: {hub: bert, class: AutoModel}
        build: {profiles: [{batch: 2, sequence: 8}]}
    """)
    outputs = project.check().expect(0).result["export"]["signature"]["outputs"]
    assert [tensor["name"] for tensor in outputs] == ["last_hidden_state"]
    project.check("--set", "model.class=BertForSequenceClassification").expect(2, "bert.pooler", "would be random")


@pytest.mark.slow
def test_left_padding_that_the_exporter_gets_wrong_is_explained(project):
    python(
        project,
        """if True:
        import numpy as np, transformers as t
        t.GPT2Model(t.GPT2Config(vocab_size=99, n_embd=32, n_layer=1, n_head=2)).save_pretrained("gpt")
        np.savez("left.npz", input_ids=np.arange(16).reshape(2, 8), attention_mask=np.arange(8) >= [[0], [3]])
    """,
    )
    project.recipe("{model: {hub: gpt}, data: left.npz, build: {profiles: {batch: 2, sequence: 8}}}")
    project.check().expect(1, "left padding", "attn_implementation: eager")
    project.check("--set", "model.args.attn_implementation=eager").expect(0)


@pytest.mark.slow
def test_a_hub_model_that_needs_a_missing_package_is_the_machines_fault(project):
    if importlib.util.find_spec("timm"):
        pytest.skip("timm is installed")
    project.write("net/config.json", '{"model_type": "timm_wrapper", "architecture": "resnet18"}')
    project.recipe("{model: {hub: net}}")
    project.check().expect(3, "pip install timm")


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_pytorchs_own_encoder_passes_with_padding(project, exporter):
    project.write(
        "net.py",
        """
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)

            def forward(self, x, attention_mask):
                return self.encoder(x, src_key_padding_mask=attention_mask == 0)
        """,
    )
    project.recipe("""
        model: {factory: net.py:Net}
        inputs: {x: {shape: [batch, 12, 16]}, attention_mask: {shape: [batch, 12], dtype: int64}}
        build: {profiles: {batch: [1, 2, 4]}}
    """)
    assert project.check("--set", f"export.exporter={exporter}").expect(0).variant["accuracy"][0]["passed"]


@pytest.mark.slow
def test_a_graph_that_one_exporter_gets_wrong_points_to_the_other(project):
    project.write(
        "net.py",
        """
        import torch

        class Net(torch.nn.Module):
            def forward(self, x):
                return x * (3 if torch.compiler.is_exporting() else 2)
        """,
    )
    project.recipe("{model: {factory: net.py:Net}, inputs: {x: {shape: [2, 4]}}}")
    project.check().expect(1, "export is the first stage that diverges", "exporter: torchscript")
    project.check("--set", "export.exporter=torchscript").expect(0)


class Casting(torch.nn.Module):
    """Casts back to its own type, holds a constant in it, and has the number of that type as a size."""

    def __init__(self, dtype):
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 15, dtype=dtype), torch.nn.Linear(5, 2, dtype=dtype)
        self.mixing = torch.eye(15, dtype=dtype).flip(0)

    def forward(self, x):
        hidden = self.first(x) @ self.mixing
        return self.second(hidden.float().softmax(-1).to(hidden.dtype).reshape(-1, 5))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", [Format.TORCHSCRIPT, Format.EXPORTED_PROGRAM])
def test_a_graph_traced_in_half_precision_runs_in_fp32(tmp_path, kind, dtype):
    net, x, path = Casting(dtype).eval().requires_grad_(False), torch.randn(2, 4), tmp_path / "saved.pt2"
    if kind == Format.TORCHSCRIPT:
        torch.jit._trace.trace(net, x.to(dtype)).save(path)
    else:
        torch.export.save(torch.export.export(net, (x.to(dtype),)), path)
    model = from_file(kind, {"path": path, "trust": False, "weights": None}, [])
    net.float().mixing = net.mixing.float()

    torch.testing.assert_close(torch.tensor(model.run({"x": x.numpy()})["output"]), net(x))
    assert all(tensor.dtype != "bfloat16" for tensor in model.declared_inputs)
    signature = Signature((Tensor("x", (2, 4), "float32"),))
    graph, _ = model.export(signature, {}, {"exporter": "torchscript", "opset": 20})
    assert {weight.dtype.name for weight in graph.graph.initializers.values()} == {"FLOAT"}


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Found:
    boxes: object
    extra: object = None


class Returns(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape = shape

    def forward(self, x):
        return self.shape(x)


@pytest.mark.parametrize(
    ("shape", "wanted", "expected"),
    [
        (lambda x: x, [], {"output": 1}),
        (lambda x: x, ["logits"], {"logits": 1}),
        (lambda x: (x, None, [x * 2, (x * 3,)]), [], {"output_0": 1, "output_2.0": 2, "output_2.1.0": 3}),
        (lambda x: (x, x * 2), ["a", "b"], {"a": 1, "b": 2}),
        (lambda x: {"a": x, "b": Found(x * 2), "n": 5}, [], {"a": 1, "b.boxes": 2}),
        (lambda x: Pair(x, x * 2), ["right", "left"], {"right": 2, "left": 1}),
    ],
)
def test_structured_outputs_get_stable_names(shape, wanted, expected):
    adapter = Adapter(Returns(shape), ["x"], wanted)
    outputs = adapter(torch.tensor(1.0))
    assert list(zip(adapter.outputs, outputs, strict=True)) == list(expected.items())


def test_an_unknown_output_is_not_taken_for_a_new_name():
    with pytest.raises(RecipeError, match="did you mean `logits`"):
        Adapter(Returns(lambda x: {"logits": x}), ["x"], ["logit"])(torch.ones(1))


class Keywords(torch.nn.Module):
    def forward(self, x, bias=0, mask=0, *, gain=1):
        return x * gain + bias * 10 + mask * 100


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["mask", "x"], 102), (["gain", "images"], 2), (["first", "second"], 21), (["x", "mask"], 201)],
)
def test_inputs_bind_by_name_and_else_in_order(names, expected):
    assert Adapter(Keywords(), names, [])(torch.tensor(1.0), torch.tensor(2.0)) == (expected,)


def test_a_misspelt_input_does_not_land_on_another_parameter():
    with pytest.raises(RecipeError, match="did you mean `mask`"):
        Adapter(Keywords(), ["x", "maks"], [])
