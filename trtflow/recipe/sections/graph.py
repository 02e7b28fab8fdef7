"""The `export` and `cleanup` sections."""

from typing import Annotated, Self

from pydantic import model_validator

from trtflow.graph.fusions import FIRST_OPSET
from trtflow.graph.rewrites import FUSION_NEEDED
from trtflow.recipe import values as v
from trtflow.recipe.section import Section, key


class Export(Section):
    opset: int = key(20, "The ONNX opset to export to.", ge=13, le=30)
    exporter: Annotated[str, *v.one_of("auto", "dynamo", "torchscript")] = key(
        "auto", "PyTorch's exporter; `auto` tries dynamo, then TorchScript."
    )
    sizes: dict[str, v.Positive] = key({}, "Sizes to trace at. Default: 2 for the batch, else the first `opt`.")


class Cut(Section):
    inputs: Annotated[list[str], v.Words] = key([], "Tensors that become inputs.")
    outputs: Annotated[list[str], v.Words] = key([], "Tensors that become the outputs.")


class Cleanup(Section):
    edit: v.Code | None = key(None, "`file.py:name`; receives an `onnx_graphsurgeon.Graph` to change.")
    opset: int | None = key(None, "Converts the graph to this opset.", ge=7, le=30)
    cut: Cut | None = key(None, "Keeps only the part of the graph between named tensors.")
    fuse: Annotated[list[Annotated[str, *v.one_of(*FIRST_OPSET)]], v.Words] = key(
        [], "Patterns to replace by one operator each. Raises the opset to 23, or to 20 for `gelu` alone."
    )
    rewrite: Annotated[list[Annotated[str, *v.one_of(*FUSION_NEEDED)]], v.Words] = key(
        [], "Other ways to compute the same, which are faster on some GPUs. `trtflow tune` finds out which."
    )

    @model_validator(mode="after")
    def _opset_has_the_fusions(self) -> Self:
        for kind in (*self.fuse, *filter(None, map(FUSION_NEEDED.get, self.rewrite))):
            if self.opset and self.opset < FIRST_OPSET[kind]:
                raise ValueError(f"fusing {kind} needs opset {FIRST_OPSET[kind]}; raise `opset`, or leave it out")
        return self
