"""A deserialized plan: its tensors and profiles, and the checks on what it is fed."""

import functools
import logging
import mmap
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtflow.engine import backends, cuda, kernel_files, rtx
from trtflow.engine.device_arrays import DeviceArray
from trtflow.engine.misfits import misfits
from trtflow.engine.plan_header import PlanHeader
from trtflow.errors import EngineError, InputError, MachineError, UnusableGpuError, did_you_mean
from trtflow.signature import describe_shape

Arrays = Mapping[str, Any]
"""NumPy arrays, or `DeviceArray`s."""
Extent = tuple[int, ...]
"""What a profile bounds: a tensor's shape, or a shape tensor's values."""

_NUMPY_TYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "BOOL": "bool",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
}


@dataclass(frozen=True)
class TensorInfo:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """-1 where the size varies."""
    on_host: bool
    """TensorRT reads and writes shape tensors in host memory."""


@functools.cache
def logger_for(backend: str) -> Any:
    """TensorRT keeps one logger for the whole process. This one also holds errors for our own messages."""
    trt: Any = backends.load(backend)

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors = [*self.errors[-3:], message.strip()]
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                logging.getLogger("trtflow.tensorrt").info(message)

        def take_errors(self) -> str:
            errors, self.errors = self.errors, []
            return " ".join(errors) or "TensorRT gave no reason"

    return Logger()


class Plan:
    def __init__(
        self,
        file: Path,
        header: PlanHeader | None,
        backend: str,
        device: int,
        *,
        allow_host_code: bool,
        keep_kernels: bool,
    ) -> None:
        trt: Any = backends.load(backend)
        self.trt, self.logger, self.is_rtx = trt, logger_for(backend), backend == "rtx"
        gpu = cuda.describe_device(device)
        self._mismatch = (
            f"{backends.TITLES[backend]} {trt.__version__} cannot run this plan on the {gpu['name']} "
            f"(compute capability {gpu['compute_capability']})"
        )
        self._known = misfits(header, {}, {backend: trt.__version__}, gpu)
        self._runtime = runtime = trt.Runtime(self.logger)
        if allow_host_code:
            runtime.engine_host_code_allowed = True
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            self.engine = engine = runtime.deserialize_cuda_engine(content)
            kept_in = kernel_files.name_for(content, [gpu, trt.__version__]) if keep_kernels else None
        if engine is None:
            raise self._refusal()
        if engine.streamable_weights_size:
            engine.weight_streaming_budget_v2 = engine.get_weight_streaming_automatic_budget()
        self._config = rtx.context_config(trt, engine) if self.is_rtx else None
        self.kernels = rtx.Kernels(self._config, kept_in) if self.is_rtx else None
        # TensorRT-RTX may take a plan for another GPU, and refuse only its first context.
        if self._known:
            self.new_context()
        self.setting_up = threading.RLock()
        """Held while a context may compile kernels into the cache that all of them share."""
        self.inputs: dict[str, TensorInfo] = {}
        self.outputs: dict[str, TensorInfo] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            side = self.inputs if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT else self.outputs
            side[name] = self._describe(name)
        self.profiles = [
            {name: self._bounds(name, index) for name in self.inputs}
            for index in range(engine.num_optimization_profiles)
        ]

    def _describe(self, name: str) -> TensorInfo:
        trt, engine = self.trt, self.engine
        kind = engine.get_tensor_dtype(name).name
        if kind not in _NUMPY_TYPES or engine.get_tensor_vectorized_dim(name) != -1:
            raise EngineError(f"`{name}` has a packed type or layout, which NumPy arrays cannot express")
        if kind in ("BF16", "FP8"):
            import ml_dtypes  # noqa: F401  (teaches NumPy these types)
        on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        return TensorInfo(np.dtype(_NUMPY_TYPES[kind]), tuple(engine.get_tensor_shape(name)), on_host)

    def _bounds(self, name: str, profile: int) -> tuple[Extent, ...]:
        engine = self.engine
        if self.inputs[name].on_host:
            return tuple(map(tuple, engine.get_tensor_profile_values(profile, name)))
        return tuple(map(tuple, engine.get_tensor_profile_shape(name, profile)))

    def new_context(self) -> Any:
        """Without activation memory of its own: all contexts share one block."""
        trt, engine = self.trt, self.engine
        strategy = self._config if self.is_rtx else trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = engine.create_execution_context(strategy)
        if context is None:
            raise self._refusal()
        return context

    def _refusal(self) -> MachineError:
        reason = self.logger.take_errors()
        kind = MachineError if re.search("out ?of ?memory", reason, re.IGNORECASE) else UnusableGpuError
        return kind(" ".join([f"{self._mismatch}.", *self._known, f"TensorRT says: {reason}"]))

    def extents(self, arrays: Arrays) -> tuple[Extent, ...]:
        """Each input's extent, in the plan's order. Raises for a wrong name or type."""
        if arrays.keys() != self.inputs.keys():
            for name in arrays.keys() - self.inputs.keys():
                raise InputError(f"the engine has no input `{name}`{did_you_mean(name, self.inputs)}")
            raise InputError(f"missing input: {', '.join(name for name in self.inputs if name not in arrays)}")
        extents = []
        for name, info in self.inputs.items():
            array = arrays[name]
            if info.on_host and isinstance(array, DeviceArray):
                raise InputError(f"`{name}` decides shapes, so TensorRT reads it on the CPU; give a NumPy array")
            if array.dtype != info.dtype:
                raise InputError(f"`{name}` must be {info.dtype}, not {array.dtype}; use .astype('{info.dtype}')")
            if info.on_host and array.shape != info.shape:
                raise InputError(f"`{name}` must have shape {describe_shape(info.shape)}")
            extents.append(tuple(array.ravel().tolist()) if info.on_host else array.shape)
        return tuple(extents)

    def takes(self, extents: tuple[Extent, ...]) -> bool:
        return any(_admits(profile, extents) for profile in self.profiles)

    def tightest_profile(self, extents: tuple[Extent, ...], only: int | None) -> int:
        """Of the profiles that fit, the one with the narrowest ranges: its kernels are the most specialised."""
        if only is not None and not 0 <= only < len(self.profiles):
            raise InputError(f"there is no profile {only}; the engine has {len(self.profiles)}")
        candidates = range(len(self.profiles)) if only is None else [only]
        slack = {}
        for index in candidates:
            pairs = list(zip(extents, self.profiles[index].values(), strict=True))
            if _admits(self.profiles[index], extents):
                width = sum(np.log1p(np.subtract(high, low)).sum() for _, (low, _, high) in pairs)
                distance = sum(np.abs(np.subtract(extent, opt)).sum() for extent, (_, opt, _) in pairs)
                slack[index] = (width, distance)
        if slack:
            return min(slack, key=slack.__getitem__)
        given = ", ".join(f"{name} {describe_shape(e)}" for name, e in zip(self.inputs, extents, strict=True))
        offered = "".join(f"\n  profile {index}: {_describe_profile(self.profiles[index])}" for index in candidates)
        raise InputError(f"no profile takes {given}. The engine takes:{offered}")

    def close(self) -> None:
        if self.kernels:
            self.kernels.keep()
        self._config = self.kernels = self.engine = self._runtime = None


def _within(extent: Extent, low: Extent, high: Extent) -> bool:
    return len(extent) == len(low) and all(a <= b <= c for a, b, c in zip(low, extent, high, strict=True))


def _admits(profile: Mapping[str, tuple[Extent, ...]], extents: tuple[Extent, ...]) -> bool:
    return all(_within(extent, low, high) for extent, (low, _, high) in zip(extents, profile.values(), strict=True))


def _describe_profile(profile: Mapping[str, tuple[Extent, ...]]) -> str:
    return ", ".join(
        f"{name} {describe_shape([a if a == b else f'{a}..{b}' for a, b in zip(low, high, strict=True)])}"
        for name, (low, _, high) in profile.items()
    )
