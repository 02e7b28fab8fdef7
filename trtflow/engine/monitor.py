"""What NVML says of this process's first GPU. It only reads. None stands for what NVML does not give."""

import contextlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pynvml
from cuda.bindings import driver

from trtflow.engine.cuda import check
from trtflow.signature import Json

_THROTTLES = {
    "the power limit": pynvml.nvmlClocksEventReasonSwPowerCap | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "heat": pynvml.nvmlClocksEventReasonSwThermalSlowdown | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "a hardware slowdown": pynvml.nvmlClocksEventReasonHwSlowdown,
    "a clock setting": pynvml.nvmlClocksEventReasonApplicationsClocksSetting,
    "idling": pynvml.nvmlClocksEventReasonGpuIdle,
}
_BUSY_PERCENT = 5


def _or_unknown(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _parent_of(pid: int) -> int | None:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def _handle() -> Any:
    """By UUID, since NVML counts GPUs in another order than CUDA, and ignores CUDA_VISIBLE_DEVICES."""
    check(driver.cuInit(0))
    name = uuid.UUID(bytes=bytes(check(driver.cuDeviceGetUuid(check(driver.cuDeviceGet(0)))).bytes))
    _or_unknown(pynvml.nvmlInit)
    handles = (_or_unknown(pynvml.nvmlDeviceGetHandleByUUID, f"{kind}-{name}") for kind in ("GPU", "MIG"))
    return next((handle for handle in handles if handle is not None), None)


class Monitor:
    def __init__(self) -> None:
        self._handle = _handle()

    def _ask(self, query: Callable[..., Any], *arguments: object) -> Any:
        return None if self._handle is None else _or_unknown(query, self._handle, *arguments)

    def state(self) -> Json:
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        state = self._ask(pynvml.nvmlDeviceGetPerformanceState)
        return {
            "sm_mhz": self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            "memory_mhz": self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            "p_state": None if state in (None, pynvml.NVML_PSTATE_UNKNOWN) else f"P{state}",
            "throttled_by": None if reasons is None else [name for name, bits in _THROTTLES.items() if reasons & bits],
        }

    def load(self) -> Json:
        """NVML averages these over as much as the last second."""
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        power, limit = map(self._ask, (pynvml.nvmlDeviceGetPowerUsage, pynvml.nvmlDeviceGetEnforcedPowerLimit))
        return {
            "gpu_busy": None if rates is None else rates.gpu / 100,
            "watts": power and power / 1e3,
            "watts_allowed": limit and limit / 1e3,
        }

    def highest_sm_mhz(self) -> Json:
        return self._ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM)

    def used_bytes(self) -> int | None:
        """By all processes together."""
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        return None if memory is None else int(memory.used)

    def bytes_by_process(self) -> dict[int, int]:
        """The pids may be those of another namespace, where several of ours share one."""
        found: dict[int, int] = {}
        for process in self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ():
            if process.usedGpuMemory is not None:
                found[process.pid] = found.get(process.pid, 0) + process.usedGpuMemory
        return found

    def _open_pids(self) -> set[int]:
        return {process.pid for process in self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ()}

    def _count(self, pids: set[int]) -> int | None:
        """This process and strangers. The command's other workers are idle while one of them times."""
        if not pids or os.getpid() not in self._open_pids():
            return len(pids) or None
        return 1 + sum(os.getppid() not in (pid, _parent_of(pid)) for pid in pids - {os.getpid()})

    def open_processes(self) -> int | None:
        return self._count(self._open_pids())

    def busy_processes(self, since: float) -> int | None:
        """How many have run kernels since that `time.time()`."""
        samples = self._ask(pynvml.nvmlDeviceGetProcessUtilization, int(since * 1e6)) or ()
        return self._count({sample.pid for sample in samples if sample.smUtil >= _BUSY_PERCENT})
