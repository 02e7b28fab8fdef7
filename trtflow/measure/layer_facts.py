"""Reads TensorRT's description of a layer. None stands for what it does not tell."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from trtflow.signature import Json

_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\s*\[ONNX Layer: |$)", re.DOTALL)
PRODUCTS = {"Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}
_TYPES = {
    "int4": "int4",
    "fp4": "float4",
    "fp8": "float8",
    "int8": "int8",
    "bf16|bfloat16": "bfloat16",
    "fp16|half": "float16",
    "fp32|float": "float32",
    "int32": "int32",
    "int64": "int64",
    "uint8": "uint8",
    "bool": "bool",
}
"""As TensorRT's versions spell them, the narrowest first."""
# A kernel's name has the shape of its matrix instruction, such as tensor16x8x16 or h1688.
_WITH_TENSOR_CORES = re.compile(
    r"tensor\d+x\d+x\d+|tensorop|warpgroupsize|[hiwgq]mma|_[hsi](884|1688|8816|16816|16832)"
)
_WITHOUT_TENSOR_CORES = re.compile(r"ffma|simt|_sgemm|_scudnn|gemv")


class Node(NamedTuple):
    operator: str
    module: str | None


def _precision(layer: Json) -> str | None:
    """The narrowest type that it reads or writes."""
    tensors = [*layer.get("Inputs", ()), *layer.get("Outputs", ())]
    said = " ".join(str(tensor.get("Datatype") or tensor.get("Format/Datatype")) for tensor in tensors).lower()
    return next((name for spellings, name in _TYPES.items() if re.search(rf"\b({spellings})\b", said)), None)


def _uses_tensor_cores(kernel: str, operators: list[str | None]) -> bool | None:
    if _WITH_TENSOR_CORES.search(kernel):
        return True
    multiplies_nothing = bool(operators) and None not in operators and not PRODUCTS.intersection(operators)
    return False if multiplies_nothing or _WITHOUT_TENSOR_CORES.search(kernel) else None


def describe_layer(name: str, layer: Json, nodes: Mapping[str, Node]) -> Json:
    """`layer` is the inspector's entry, which is empty for a plan that was built without details."""
    names = _ONNX_NODE.findall(layer.get("Metadata", ""))
    if not names:
        # A layer is named after the nodes that were fused into it.
        names = [part for part in re.sub(r"_myl\d+_\d+$", "", name).split(" + ") if part in nodes]
    names, kernel = list(dict.fromkeys(names)), layer.get("TacticName") or ""
    known = [nodes[node] for node in names if node in nodes]
    return {
        "nodes": names,
        "operators": list(dict.fromkeys(node.operator for node in known)),
        "modules": list(dict.fromkeys(node.module for node in known if node.module)),
        "kernel": kernel or None,
        "precision": _precision(layer),
        "tensor_cores": _uses_tensor_cores(kernel.lower(), [nodes[n].operator if n in nodes else None for n in names]),
    }


def origin_of(layer: Json) -> str:
    """The name that a user is likeliest to know it by."""
    return str(next(iter([*layer["modules"], *layer["nodes"], layer["name"]])))
