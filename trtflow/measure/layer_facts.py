"""Reads TensorRT's description of a layer. None stands for what it does not tell."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trtflow.signature import Json

_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\s*\[ONNX Layer: |$)", re.DOTALL)
_PRODUCTS = {"Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}
_KINDS_OF_PRODUCT = re.compile("conv|correlation|gemm|matrix", re.IGNORECASE)
# A generated kernel is named after its operations, four letters of each, up to an `Etc`.
_GENERATED_WITHOUT_PRODUCTS = re.compile(r"__myl_(?!.*(Fc|Gem|Mat|Cor|Conv|Con[A-Z_]|Dec|Mha|Etc))")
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
"""As TensorRT's versions spell them. Those that a layer computes in come first, from the narrowest."""
# A matrix instruction or its shape, or a family of kernels that is made of them.
_WITH_TENSOR_CORES = re.compile(
    r"tensor\d+x\d+x\d+|tensorop|warpgroupsize|[hiwgq]mma|_[hsi](884|1688|8816|16816|16832)"
    r"|_gemm_mha|fort_native_sm\d+_(conv|matmul)"
)
_WITHOUT_TENSOR_CORES = re.compile(r"ffma|simt|_sgemm|_scudnn|gemv")
_CHOSEN_AT_RUN_TIME = ("", "__myelin_CASK_STUB")


class Node(NamedTuple):
    operator: str
    module: str | None


def _is_generated(kernel: str) -> bool:
    return bool(re.search(r"_0x[0-9a-f]{8,}(_\w+)?$", kernel))


def _without_hash(kernel: str) -> str:
    return kernel.rpartition("_0x")[0] if _is_generated(kernel) else kernel


def kernels_of(layers: Sequence[Json], launched: Sequence[str]) -> list[str | None]:
    """Each layer's kernel. `launched` fills those that the inspector leaves open, where the two lists line up.

    Generated kernels have the same name in both. Between two of them, the rest must be equally many.
    """
    kernels = [None if (name := layer.get("TacticName", "")) in _CHOSEN_AT_RUN_TIME else name for layer in layers]
    fixed = [at for at, kernel in enumerate(kernels) if kernel and _is_generated(kernel)]
    seen = [at for at, kernel in enumerate(launched) if _is_generated(kernel)]
    if [_without_hash(kernels[at] or "") for at in fixed] == [_without_hash(launched[at]) for at in seen]:
        gaps = zip([-1, *fixed], [*fixed, len(kernels)], [-1, *seen], [*seen, len(launched)], strict=True)
        for after, before, start, end in gaps:
            if before - after == end - start:
                between = zip(kernels[after + 1 : before], launched[start + 1 : end], strict=True)
                kernels[after + 1 : before] = [told or name for told, name in between]
    return [kernel and _without_hash(kernel) for kernel in kernels]


def _precision(layer: Json) -> str | None:
    """The narrowest type that it reads or writes."""
    tensors = [*layer.get("Inputs", ()), *layer.get("Outputs", ())]
    said = " ".join(str(tensor.get("Datatype") or tensor.get("Format/Datatype")) for tensor in tensors).lower()
    return next((name for spellings, name in _TYPES.items() if re.search(rf"\b({spellings})\b", said)), None)


def _multiplies(layer: Json, kernel: str, nodes: Sequence[Node | None]) -> bool | None:
    """Whether it holds a matrix product or a convolution. A layer may list a node of which it does only a little."""
    if _KINDS_OF_PRODUCT.search(layer.get("LayerType", "")):
        return True
    if _GENERATED_WITHOUT_PRODUCTS.match(kernel):
        return False
    if any(node and node.operator in _PRODUCTS for node in nodes):
        return True
    return False if nodes and all(nodes) else None


def _node_names(layer: Json, nodes: Mapping[str, Node]) -> list[str]:
    if not (names := _ONNX_NODE.findall(layer.get("Metadata", ""))):
        # A layer is named after the nodes that were fused into it.
        parts = re.sub(r" \[profile \d+\]|_myl\d+_\d+$", "", layer["Name"]).split("+")
        names = [part for part in map(str.strip, parts) if part in nodes]
    return list(dict.fromkeys(names))


def describe_layer(layer: Json, kernel: str | None, nodes: Mapping[str, Node]) -> Json:
    """`layer` is the inspector's entry, which has only a `Name` in a plan that was built without details."""
    names = _node_names(layer, nodes)
    multiplies = _multiplies(layer, kernel or "", list(map(nodes.get, names)))
    # The node that does most of the work leads.
    names.sort(key=lambda name: (name in nodes and nodes[name].operator in _PRODUCTS) != bool(multiplies))
    known, lowered = [nodes[name] for name in names if name in nodes], (kernel or "").lower()
    uses_none = multiplies is False or _WITHOUT_TENSOR_CORES.search(lowered)
    return {
        "name": layer["Name"],
        "nodes": names,
        "operators": list(dict.fromkeys(node.operator for node in known)),
        "modules": list(dict.fromkeys(node.module for node in known if node.module)),
        "kernel": kernel,
        "precision": _precision(layer),
        "multiplies": multiplies,
        "tensor_cores": True if _WITH_TENSOR_CORES.search(lowered) else False if uses_none else None,
    }


def origin_of(layer: Json) -> str:
    """The name that a user is likeliest to know it by."""
    return str(next(iter([*layer["modules"], *layer["nodes"], layer["name"]])))
