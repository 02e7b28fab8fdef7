"""Which TensorRT to use. Nothing here imports one until it is asked for."""

import os
from collections.abc import Collection
from importlib.util import find_spec
from types import ModuleType

from trtflow.engine.gpus import numbers
from trtflow.errors import MachineError
from trtflow.packages import install_command, require

MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
TITLES = {"tensorrt": "TensorRT", "rtx": "TensorRT-RTX"}


def installed() -> list[str]:
    return [backend for backend, module in MODULES.items() if find_spec(module)]


def is_recent(tensorrt_version: str) -> bool:
    return numbers(tensorrt_version) >= (10, 1)


def is_same_release(version: str, other: str) -> bool:
    """Packages and plans differ in what follows the third number."""
    return version.split(".")[:3] == other.split(".")[:3]


def choose(wanted: str, available: Collection[str], *, has_gpu: bool) -> str:
    """TensorRT where there is a GPU; TensorRT-RTX otherwise, since only it builds without one."""
    preferred = [wanted] if wanted != "auto" else ["tensorrt", "rtx"] if has_gpu else ["rtx", "tensorrt"]
    backend = next((backend for backend in preferred if backend in available), None)
    if backend is None:
        title, command = TITLES[preferred[0]], install_command(MODULES[preferred[0]])
        raise MachineError(f"{title} is not installed. Install it: {command}")
    if backend == "tensorrt" and not has_gpu:
        raise MachineError(
            "TensorRT needs a GPU to build. TensorRT-RTX builds without one (build.backend: rtx): "
            + install_command(MODULES["rtx"])
        )
    return backend


def load(backend: str) -> ModuleType:
    trt = require(MODULES[backend])
    if backend == "tensorrt" and not is_recent(trt.__version__):
        raise MachineError(f"TensorRT {trt.__version__} is too old: trtflow needs 10.1 or newer")
    return trt


def point_polygraphy_at(backend: str) -> None:
    """Takes effect only before Polygraphy's first import."""
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(backend == "rtx"))
