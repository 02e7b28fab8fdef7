"""Where a fresh process's memory goes."""

import gc
import os
import re
from collections.abc import Mapping
from pathlib import Path

from trtflow.engine import cuda
from trtflow.engine.monitor import Monitor
from trtflow.engine.profiling import give_back_freed_memory
from trtflow.measure.footprint import footprint_of
from trtflow.measure.memory_parts import OWN_PARTS
from trtflow.measure.subject import Subject
from trtflow.signature import Json


def own_pid(before: Mapping[int, int], after: Mapping[int, int], pid: int) -> int | None:
    """Who NVML takes this process for, from who held what before and after it made its CUDA context."""
    grown = [other for other, size in after.items() if size > before.get(other, 0)]
    candidates = [pid] if pid in grown else [other for other in grown if other not in before] or grown
    return candidates[0] if len(candidates) == 1 else None


def _host_bytes(key: str) -> int | None:
    status = Path("/proc/self/status")
    found = (
        re.search(rf"^{key}:\s*(\d+) kB", status.read_text(errors="replace"), re.MULTILINE) if status.exists() else None
    )
    return int(found[1]) * 1024 if found else None


class _Gauge:
    """Made before the CUDA context. It counts from there, since other processes may go by the same pid."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._before, self._used_before = monitor, monitor.bytes_by_process(), monitor.used_bytes()
        self.pid: int | None = None

    def find_this_process(self) -> None:
        self.pid = own_pid(self._before, self._monitor.bytes_by_process(), os.getpid())

    def _gpu_bytes(self) -> int | None:
        if self.pid is not None:
            now, before = self._monitor.bytes_by_process().get(self.pid), self._before.get(self.pid, 0)
            return None if now is None else now - before
        now = self._monitor.used_bytes()
        return None if now is None or self._used_before is None or now < self._used_before else now - self._used_before

    def read(self) -> Json:
        return {"gpu": self._gpu_bytes(), "host": _host_bytes("VmRSS")}


def split(steps: Json, footprint: Json) -> dict[str, int | None]:
    """Only `rest` is a difference from the total, so a small one means that the others agree with NVML."""
    context, total, left = (steps[step]["gpu"] for step in ("context", "run", "closed"))
    own = {part: footprint[part] for part in OWN_PARTS}
    if None in (context, total, left):
        return {"context": None, "libraries": None} | own | {"rest": None}
    parts = {"context": context, "libraries": max(0, left - context)} | own
    return parts | {"rest": total - sum(parts.values())}


def probe(subject: Subject) -> Json:
    gauge = _Gauge(subject.conditions.monitor)
    steps = {"start": {"gpu": 0, "host": _host_bytes("VmRSS")}}
    # Held throughout, so that what the libraries keep in it can be seen once the engine is closed.
    context = cuda.Context(0)
    gauge.find_this_process()
    steps["context"] = gauge.read()
    with subject.open() as engine:
        steps["loaded"] = gauge.read()
        for inputs in map(subject.inputs_at, subject.shapes):
            engine.warm_up(inputs)
            engine.run(inputs)
        steps["run"] = gauge.read()
        footprint = footprint_of(engine, subject.files["plan"][0])
    del engine
    gc.collect()
    give_back_freed_memory(context)
    steps["closed"] = gauge.read()
    context.release()
    total, resident, peak = steps["run"]["gpu"], steps["run"]["host"], _host_bytes("VmHWM")
    # The kernel updates the peak only now and then.
    peak = max(peak, resident) if peak and resident else peak
    return {
        "total": total,
        "counted_for": None if total is None else "the whole GPU" if gauge.pid is None else "this process",
        "parts": split(steps, footprint),
        "host": {"resident": steps["run"]["host"], "peak": peak, "pinned": footprint["pinned"]},
        "steps": steps,
    }
