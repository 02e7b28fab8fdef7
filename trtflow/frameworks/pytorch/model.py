"""Runs a PyTorch module: on the CPU as the reference, on the GPU as the baseline."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from trtflow.accuracy.generated import Arrays, generate
from trtflow.errors import MachineError
from trtflow.frameworks.contract import GpuRun, Model, running_on
from trtflow.frameworks.pytorch.adapter import Adapter
from trtflow.frameworks.pytorch.exporting import export_module
from trtflow.frameworks.pytorch.guessing import guess_inputs
from trtflow.signature import Json, Signature, Sizes, Tensor


class TorchModel(Model):
    title = f"PyTorch {torch.__version__}"

    def __init__(self, module: Any, outputs: Sequence[str]) -> None:
        self.module, self._outputs = module, outputs
        self._adapter: Adapter | None = None

    def _adapted(self, inputs: Arrays) -> Adapter:
        if self._adapter is None:
            if not any(array.dtype == "float64" for array in inputs.values()):
                self.module.float()
            self._adapter = Adapter(self.module, list(inputs), self._outputs)
        return self._adapter

    def run(self, inputs: Arrays) -> Arrays:
        adapter = self._adapted(inputs)
        # nn.Transformer's fast path cannot be exported, and zeroes padded positions, which training never does.
        torch.backends.mha.set_fastpath_enabled(False)
        # Copies both ways: a model may write to its input, or return a buffer that it writes to again.
        with running_on(inputs), torch.no_grad():
            outputs = adapter(*(torch.tensor(array) for array in inputs.values()))
        return {name: t.numpy(force=True).copy() for name, t in zip(adapter.outputs, outputs, strict=True)}

    def export(self, signature: Signature, sizes: Sizes, options: Json) -> tuple[ir.Model, dict[str, Any]]:
        example = generate(signature, sizes)
        self.run(example)
        graph, facts = export_module(self._adapted(example), signature, example, options)
        return graph, facts | {"traced_at": sizes}

    def guess_inputs(self) -> list[Tensor]:
        return guess_inputs(self.module)

    def on_gpu(self, inputs: Arrays, precision: str) -> GpuRun:
        if not torch.cuda.is_available():
            raise MachineError(f"this build of {self.title} cannot use the GPU")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.benchmark = True
        torch.backends.mha.set_fastpath_enabled(True)
        adapter = self._adapted(inputs)
        adapter.compute_type = torch.float32 if precision in ("fp32", "tf32") else torch.float16
        adapter.to("cuda", adapter.compute_type)
        on_host = [torch.from_numpy(array) for array in inputs.values()]
        on_device = [tensor.cuda() for tensor in on_host]

        def call() -> object:
            with torch.inference_mode():
                return [output.cpu().numpy() for output in adapter(*(tensor.cuda() for tensor in on_host))]

        def time_on_gpu(runs: int) -> list[float]:
            events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
            with torch.inference_mode():
                for event in events:
                    adapter(*on_device)
                    event.record()
            torch.cuda.synchronize()
            return [events[run].elapsed_time(events[run + 1]) / 1e3 for run in range(runs)]

        return GpuRun(call, time_on_gpu)
