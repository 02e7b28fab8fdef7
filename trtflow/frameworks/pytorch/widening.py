"""Takes a half-precision module to FP32, with the casts and constants that `module.float()` does not reach."""

from collections.abc import Iterator
from typing import Any

import torch

_SCALAR_TYPES = {torch.float16: 5, torch.bfloat16: 15, torch.float32: 6}
"""TorchScript holds a type as its number in c10::ScalarType."""


def _widen_fx(module: Any, types: set[Any]) -> None:
    def widened(argument: Any) -> Any:
        return torch.float32 if isinstance(argument, torch.dtype) and argument in types else argument

    for node in module.graph.nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), widened)
    module.recompile()


def _nodes(block: Any) -> Iterator[Any]:
    for node in list(block.nodes()):
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _widen_torchscript(graph: Any, types: set[Any]) -> None:
    numbers = [_SCALAR_TYPES[dtype] for dtype in types]
    for node in _nodes(graph):
        if node.kind() == "prim::Constant" and node.hasAttribute("value") and node.kindOf("value") == "t":
            if node.t("value").dtype in types:
                node.t_("value", node.t("value").float())
                node.output().inferTypeFrom(node.t("value"))
        elif " dtype" in node.schema():
            for at, argument in enumerate(torch._C.parse_schema(node.schema()).arguments):
                if argument.name == "dtype" and node.inputsAt(at).toIValue() in numbers:
                    # A new constant, since the same number may also be a size.
                    (wide := graph.insertConstant(_SCALAR_TYPES[torch.float32])).node().moveBefore(node)
                    node.replaceInput(at, wide)


def widen(module: Any) -> Any:
    """Only the types that its weights have: an FP32 model's own casts to half precision are meant."""
    types = {weight.dtype for weight in module.parameters()} & {torch.float16, torch.bfloat16}
    if not types:
        return module
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule):
            for name in part._c._method_names():
                _widen_torchscript(part._c._get_method(name).graph, types)
            continue
        if isinstance(part, torch.fx.GraphModule):
            _widen_fx(part, types)
        constants = {name: held for name, held in vars(part).items() if isinstance(held, torch.Tensor)}
        vars(part).update({name: held.float() for name, held in constants.items() if held.dtype in types})
    return module.float()
