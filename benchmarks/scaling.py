"""Takes generated transformers to an FP16 engine: at a base size, with more nodes, and with 10x the weights.

    python benchmarks/scaling.py [--build-all]    Needs Linux, and about 6 GB of free disk in the temporary folder.

TensorRT-RTX's build time grows much faster than the nodes, as the column for 2x shows. At 10x it takes
half an hour, so that engine is built only with --build-all.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import harness
import numpy as np
import onnx_ir as ir

SIZES = {"base": (24, 304), "2x nodes": (48, 214), "10x nodes": (240, 96), "10x weights": (24, 960)}
"""Blocks, and their width."""
HEADS = 2
RECIPE = """
model: {path: model.onnx}
build:
  precision: fp16
  profiles:
    - batch: {min: 1, opt: 2, max: 4}
      sequence: {min: 4, opt: 8, max: 16}
"""


def write_model(folder, blocks, width):
    """With what exporters leave for cleanup: Constant nodes, shape arithmetic, and pairs of Casts and Transposes."""
    tape, random = ir.tape.Tape(), np.random.default_rng(0)

    def add(operator, *inputs, **attributes):
        return tape.op(operator, inputs, attributes)

    def constant(numbers, dtype=np.int64):
        return add("Constant", value=ir.tensor(np.array(numbers, dtype)))

    def weight(*shape, scale, mean=0):
        values = random.standard_normal(shape, np.float32) * np.float32(scale) + np.float32(mean)
        return tape.initializer(ir.tensor(values), name=f"weight{len(tape.initializers)}")

    def normalized(x):
        return add("LayerNormalization", x, weight(width, scale=0.1, mean=1), weight(width, scale=0.1))

    def linear(x, rows, columns, gain=1):
        product = add("MatMul", x, add("Transpose", weight(columns, rows, scale=gain / rows**0.5)))
        return add("Add", product, weight(columns, scale=0.02 * gain))

    def attention(x):
        sizes = add("Shape", x)
        split = add("Concat", add("Slice", sizes, constant([0]), constant([2])), constant([HEADS, -1]), axis=0)
        query, key, value = (
            add("Transpose", add("Reshape", linear(x, width, width), split), perm=[0, 2, 1, 3]) for _ in range(3)
        )
        scores = add("MatMul", query, add("Transpose", key, perm=[0, 1, 3, 2]))
        shares = add("Softmax", add("Add", add("Mul", scores, constant((width / HEADS) ** -0.5, np.float32)), mask))
        shares = add("Cast", add("Cast", shares, to=ir.DataType.DOUBLE), to=ir.DataType.FLOAT)
        return add("Reshape", add("Transpose", add("MatMul", shares, value), perm=[0, 2, 1, 3]), sizes)

    # As in GPT-2, the gain keeps a deep stack of residuals in range.
    gain = (2 * blocks) ** -0.5
    x = hidden = ir.val("x", ir.DataType.FLOAT, ["batch", "sequence", width])
    length = add("Shape", x, start=1, end=2)
    lowest = add("Expand", constant(np.finfo(np.float32).min, np.float32), add("Concat", length, length, axis=0))
    mask = add("Trilu", lowest, constant(1))
    for _ in range(blocks):
        hidden = add("Add", hidden, linear(attention(normalized(hidden)), width, width, gain))
        wide = add("Gelu", linear(normalized(hidden), width, 4 * width))
        hidden = add("Add", hidden, linear(wide, 4 * width, width, gain))
    hidden.name, hidden.type, hidden.shape = "y", x.type, x.shape
    graph = ir.Graph([x], [hidden], nodes=tape.nodes, initializers=tape.initializers, opset_imports={"": 20}, name="g")
    ir.save(ir.Model(graph, ir_version=10), folder / "model.onnx", external_data="model.onnx.data")
    (folder / "recipe.yaml").write_text(RECIPE)
    return {"nodes": len(graph), "weights, MB": sum(value.const_value.nbytes for value in tape.initializers) / 1e6}


def measure(blocks, width, *, builds):
    """The build is a command of its own, so that TensorRT's time and memory do not hide trtflow's."""
    commands = {"until check": ("--until", "check")} | (
        {"build and publish": ("--allow-unverified",)} if builds else {}
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        figures = Counter(write_model(folder, blocks, width))
        environment = {"TRTFLOW_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}
        for label, arguments in commands.items():
            cost = harness.apply(folder, *arguments, **environment)
            for run in json.loads(cost.stdout)["stages"]:
                if run["status"] == "ran":
                    figures[f"{run['stage']}, s"] += run["seconds"]
            again = (sys.executable, *harness.APPLY, "recipe.yaml", *arguments)
            figures[f"{label}: total, s"] = cost.seconds
            figures[f"{label}: total, CPU s"] = cost.cpu_seconds
            figures[f"{label}: peak allocated, GB"] = cost.allocated_gb
            figures[f"{label}: peak resident, GB"] = cost.resident_gb
            figures[f"{label}: nothing changed, s"] = harness.median_seconds(folder, again, **environment)[0]
    return figures


def main(builds_all):
    harness.compile_trtflow()
    base, *larger = (measure(*size, builds=builds_all or name != "10x nodes") for name, size in SIZES.items())
    harness.heading("", *SIZES)
    for label, figure in base.items():
        digits = 0 if figure >= 100 else 2
        cells = (
            f"{one[label]:.{digits}f} ({one[label] / figure:.1f}x)" if label in one else "not run" for one in larger
        )
        harness.row(label, f"{figure:.{digits}f}", *cells)


if __name__ == "__main__":
    main("--build-all" in sys.argv)
