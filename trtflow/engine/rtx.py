"""What only TensorRT-RTX has: it compiles kernels at run time."""

from typing import Any

from trtflow.engine import kernel_files


def context_config(trt: Any, engine: Any) -> Any:
    config = engine.create_runtime_config()
    config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    # By default a new shape runs fallback kernels until its own are ready, so results and timings would drift.
    config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
    return config


class Kernels:
    """Lets every context reuse what another has compiled, in this process or an earlier one. It must outlive them."""

    def __init__(self, config: Any, name: str | None) -> None:
        self._cache, self._name = config.create_runtime_cache(), name
        kept = kernel_files.read(name) if name else None
        # TensorRT-RTX refuses kernels from another driver, and compiles them again.
        self._kept_bytes = len(kept) if kept and self._cache.deserialize(kept) else 0
        config.set_runtime_cache(self._cache)

    def serialized(self) -> bytes:
        return bytes(self._cache.serialize() or b"")

    def keep(self) -> None:
        if self._name and len(compiled := self.serialized()) > self._kept_bytes:
            kernel_files.write(self._name, compiled)
            self._kept_bytes = len(compiled)


def is_capturable(context: Any, stream: int) -> bool:
    return bool(context.is_stream_capturable(stream))
