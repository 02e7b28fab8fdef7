"""Generated ids cover the table that they index."""

import numpy as np
import onnx_ir as ir
import pytest

from tests import graphs
from trtflow.accuracy.generated import generate
from trtflow.graph.indices import with_index_range
from trtflow.graph.normal_form import normalize
from trtflow.signature import Signature, Tensor

TABLES = {"large": graphs.normal(300, 4), "small": graphs.normal(7, 4), "sizes": np.arange(9), "one": np.int64(1)}


@pytest.mark.parametrize(
    ("dtype", "body", "expected"),
    [
        ("int64", "y = Gather(large, ids)", (0, 299)),
        ("int64", "y = Gather<axis=1>(large, ids)", (0, 3)),
        ("int64", "f = Flatten(ids) s = Shape(ids) m = Equal(ids, one) y = Gather(large, f)", (0, 299)),
        ("int64", "c = Gather<axis=1>(ids, one) z = Gather(small, c) y = Gather(large, ids)", (0, 6)),
        ("uint8", "c = Cast<to=7>(ids) y = Gather(large, c)", (0, 255)),
        ("int64", "b = Cast<to=3>(ids) c = Cast<to=7>(b) y = Gather(large, c)", None),
        ("int64", "moved = Add(ids, one) z = Gather(small, moved) y = Gather(large, ids)", None),
        ("int64", "s = Gather(sizes, ids) y = Cast<to=1>(s)", None),
    ],
)
def test_a_range_is_found_only_where_every_use_allows_it(dtype, body, expected):
    model = ir.from_proto(graphs.parse(f"g ({dtype}[2,3] ids) => (float y) {{ {body} }}", **TABLES))
    normalize(model)
    assert with_index_range(Tensor("ids", (2, 3), dtype), model).range == expected
    assert with_index_range(Tensor("ids", (2, 3), dtype, (1, 2)), model).range == (1, 2)


def test_ids_hold_padding_only_where_no_mask_tells_of_it():
    ids, mask = Tensor("ids", (8, 100), "int64", (0, 50000)), Tensor("attention_mask", (8, 100), "int64")
    assert 0.08 < np.mean(generate(Signature((ids,)), {})["ids"] == 0) < 0.17
    assert np.mean(generate(Signature((ids, mask)), {})["ids"] == 0) < 0.01


def test_an_overflow_that_only_later_tokens_cause_is_seen_without_data(project):
    table = graphs.normal(50, 8) * np.where(np.arange(50) < 2, 1, 1000).astype(np.float32)[:, None]
    text = "g (int64[4,16] ids) => (float[4,16,8] y) { e = Gather(table, ids) s = Mul(e, e) y = Sqrt(s) }"
    graphs.save(project / "model.onnx", text, table=table)
    project.recipe("{model: {path: model.onnx}, build: {precision: fp16}}")
    assert "Mul" in [node["operator"] for node in project.check().expect(0).variant["precision"]["kept"]]


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_pytorch_embedding_gives_its_range(project, exporter):
    project.write("net.py", "import torch\ndef build(): return torch.nn.Embedding(99, 8, padding_idx=0)")
    project.recipe("{model: {factory: net.py:build}, inputs: {ids: {shape: [2, 5], dtype: int64}}}")
    result = project.check("--set", f"export.exporter={exporter}").expect(0).result
    assert result["export"]["signature"]["inputs"][0]["range"] == [0, 98]
