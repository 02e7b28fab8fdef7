"""Runs and exports a function of TensorFlow tensors."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import tensorflow as tf

from trtflow.accuracy.generated import Arrays, generate
from trtflow.errors import RecipeError
from trtflow.frameworks.contract import Model, running_on
from trtflow.frameworks.keras.network import Network
from trtflow.signature import Json, Signature, Sizes

_SIZED_BY_DATA = ("NonZero", "NonMaxSuppression", "Unique", "Compress")


class TensorFlowModel(Model):
    @abstractmethod
    def call(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The engine's outputs, in order."""

    def run(self, inputs: Arrays) -> Arrays:
        with running_on(inputs):
            outputs = self.call({name: tf.constant(array) for name, array in inputs.items()})
        return {name: np.array(tensor) for name, tensor in outputs.items()}

    def export(self, signature: Signature, sizes: Sizes, options: Json) -> tuple[ir.Model, dict[str, Any]]:
        from trtflow.frameworks.keras.converting import convert

        if options["exporter"] != "auto":
            raise RecipeError(
                "chooses among PyTorch's exporters, and this model runs on TensorFlow", key="export.exporter"
            )
        graph = convert(self.call, signature, list(self.run(generate(signature, sizes))), options["opset"])
        if isinstance(batch := signature.batch, str):
            self._name_batch_axes(graph, signature, sizes, batch)
        return graph, {"exporter": "tf2onnx"}

    def _name_batch_axes(self, model: ir.Model, signature: Signature, sizes: Sizes, batch: str) -> None:
        """TensorFlow's shapes have no names, so two runs show which outputs follow the batch."""
        if any(node.op_type in _SIZED_BY_DATA for node in model.graph.all_nodes()):
            return
        counts = (sizes[batch], 2 * sizes[batch])
        runs = [self.run(generate(signature, sizes | {batch: count})) for count in counts]
        for value in model.graph.outputs:
            if value.shape and [run[value.name or ""].shape[0] for run in runs] == list(counts):
                value.shape = ir.Shape([batch, *value.shape[1:]])


class KerasOnTensorFlow(TensorFlowModel):
    def __init__(self, network: Network) -> None:
        self._network, self.declared_inputs = network, network.declared_inputs
        name = "tf-keras" if network.library.__name__ == "tf_keras" else "Keras"
        self.title = f"{name} {network.library.__version__} on TensorFlow {tf.__version__}"

    def call(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return self._network(tensors)

    def run(self, inputs: Arrays) -> Arrays:
        self._network.prepare(inputs, tf.constant)
        return super().run(inputs)
