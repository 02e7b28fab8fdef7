"""Looks inside an engine: its weights, its layers, and what launching and copying cost."""

import json
import time
from collections import defaultdict
from typing import Any

from cuda.bindings import driver

from trtflow.engine.cuda import Context, check
from trtflow.engine.plan import Arrays, Plan
from trtflow.engine.runtime import Engine
from trtflow.signature import Json

_WARM_UP_RUNS = 3


def plan_of(engine: Engine) -> Plan:
    return engine._plan


def weight_bytes(engine: Engine) -> int | None:
    """Those on the GPU. None where TensorRT is too old to tell."""
    trt, loaded = plan_of(engine).trt, plan_of(engine).engine
    if not hasattr(trt, "EngineStat"):
        return None
    total = loaded.get_engine_stat(trt.EngineStat.TOTAL_WEIGHTS_SIZE)
    if streamable := loaded.streamable_weights_size:
        total -= streamable - min(streamable, loaded.weight_streaming_budget_v2)
    return int(total) if total >= 0 else None


def give_back_freed_memory(context: Context) -> None:
    """What a library has freed on a stream stays in the driver's pool until then."""
    with context:
        check(driver.cuCtxSynchronize())
        status, pool = driver.cuDeviceGetDefaultMemPool(check(driver.cuCtxGetDevice()))
        if not status:
            driver.cuMemPoolTrimTo(pool, 0)


def time_steps(engine: Engine, inputs: Arrays, runs: int) -> dict[str, list[float]]:
    """Seconds that the CPU takes to launch the kernels without a CUDA graph, and that each transfer takes."""
    launches = []
    with engine.borrowed(inputs) as slot:
        for _ in range(_WARM_UP_RUNS + runs):
            start = time.perf_counter()
            slot.enqueue()
            launches.append(time.perf_counter() - start)
            # A full queue would make a launch wait for the GPU.
            slot.stream.wait()
        steps: dict[str, Any] = {"upload": slot.upload, "download": slot.download}
        transfers = {name: slot.stream.time(step, runs) for name, step in steps.items()}
    return {"enqueue": launches[_WARM_UP_RUNS:]} | transfers


def _profiler(trt: Any) -> Any:
    class Profiler(trt.IProfiler):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)
            self.seconds: dict[str, float] = defaultdict(float)

        def report_layer_time(self, name: str, milliseconds: float) -> None:
            # A layer in a loop is reported once for each turn.
            self.seconds[name] += milliseconds / 1e3

    return Profiler()


def _inspect(trt: Any, engine: Any, context: Any) -> list[Json]:
    inspector = engine.create_engine_inspector()
    inspector.execution_context = context
    try:
        # Names are written into the JSON as they are, control characters included.
        layers = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON), strict=False)["Layers"]
    except (ValueError, TypeError, KeyError):
        return []
    # A plan that was built without detailed verbosity has only names.
    return [layer for layer in layers if isinstance(layer, dict)]


def time_layers(engine: Engine, inputs: Arrays, runs: int) -> tuple[dict[str, list[float]], list[Json]]:
    """Each layer's seconds in each run, and what TensorRT's inspector says of the layers."""
    seconds = defaultdict(list)
    with engine.borrowed(inputs) as slot:
        slot.context.profiler = profiler = _profiler(slot.plan.trt)
        for run in range(-_WARM_UP_RUNS, runs):
            profiler.seconds.clear()
            slot.enqueue()
            slot.stream.wait()
            for name, taken in profiler.seconds.items() if run >= 0 else ():
                seconds[name].append(taken)
        return dict(seconds), _inspect(slot.plan.trt, slot.plan.engine, slot.context)
