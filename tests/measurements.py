"""A made-up benchmark with every probe, in which no rule finds anything. Tests change one figure at a time."""

import copy

from trtflow.measure.findings import findings_on
from trtflow.measure.scaling import scaling_of
from trtflow.measure.timing import distribution

MIB = 2**20
NO_BUDGET = dict.fromkeys(("p50", "p90", "p99"))


def steady(milliseconds):
    return distribution([milliseconds / 1e3] * 5)


def row(batch, gpu, latency):
    times = {
        "gpu": gpu,
        "latency": latency,
        "pinned_latency": latency,
        "enqueue": 0.2,
        "upload": 0.02,
        "download": 0.01,
    }
    found = {"sizes": {"batch": batch}, "cuda_graph": True, "cpu_cores": 0.3, "histogram": [1, 9, 3, 1]}
    return (
        found | {"samples_per_second": batch * 1e3 / latency} | {f"{key}_ms": steady(ms) for key, ms in times.items()}
    )


def _paused(pause, milliseconds):
    state = {"sm_mhz": 1980, "memory_mhz": 3200, "p_state": "P0", "throttled_by": []}
    return {"pause": pause, "latency_ms": steady(milliseconds), "next_ms": steady(2)} | state


def _started():
    seconds = {"import": 0.2, "context": 0.3, "load": 0.25, "first_call": 0.25, "second_call": 0.002}
    return {"sizes": {"batch": 1}, "seconds": seconds, "total": 1.0}


def _layer(name):
    origin = {"name": name, "nodes": [name], "operators": ["Conv"], "modules": [name], "kernel": name}
    return origin | {"precision": "float16", "multiplies": True, "tensor_cores": True, "ms": 1, "range_ms": [0.9, 1.1]}


def facts(name="encoder", layers=10):
    """What the stages give. `name` goes wherever a model gives one."""
    waiting = {"latency_ms": steady(2), "cpu_cores": 0.25, "gpu_busy": 0.9, "watts": 200.0, "watts_allowed": 700.0}
    own = {"weights": 200 * MIB, "activations": 100 * MIB, "io": 100 * MIB}
    memory = {
        "total": 1000 * MIB,
        "counted_for": "this process",
        "parts": {"context": 500 * MIB, "libraries": 0} | own | {"rest": 99 * MIB},
        "host": {"resident": 900 * MIB, "peak": None, "pinned": MIB},
        "steps": {step: {"gpu": MIB, "host": None} for step in ("start", "context", "loaded", "run", "closed")},
    }
    idle = {"sizes": {"batch": 1}, "busy": _paused(0, 2), "points": [_paused(1, 2), _paused(15, 2)]}
    streams = [
        {"sizes": {"batch": 1}, "streams": n, "per_call_ms": steady(2), "samples_per_second": 500} for n in (1, 2)
    ]
    profiled = [_layer(f"{name}.{index}") for index in range(layers)]
    return {
        "rows": [row(1, 1.9, 2)],
        "conditions": {"readings": 10, "sm_mhz": [1500, 1980], "highest_sm_mhz": 1980, "throttled_by": {}}
        | {"open_processes": 1, "busy_processes": 1},
        "engine_memory": 400 * MIB,
        "footprint": own | {"activations_by_profile": [MIB, 100 * MIB], "pinned": MIB},
        "measured": "2030-01-02T03:04:05Z",
        "probes": {
            "cpu": {"rows": [row(1, 1.9, 2) | {"waits": {wait: dict(waiting) for wait in ("spin", "block", "auto")}}]},
            "layers": {"sizes": {"batch": 1}, "gpu_ms": steady(1.9), "layers": profiled},
            "batch": {"rows": [row(1, 1.9, 2)]},
            "streams": {"rows": streams},
            "workspace": {"limit": 64 * MIB, "unlimited": {"rows": [row(1, 1.9, 2)]}},
            "idle": idle | {"kept_warm": _paused(1, 2) | {"interval": 0.02}},
            "memory": memory,
            "startup": _started() | {"with_cached_kernels": _started()},
        },
    }


def benchmark(changes=(), budget=(), **options):
    """With its conclusions. `changes` has new values by dotted path."""
    found = facts(**options)
    for path, value in dict(changes).items():
        *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
        place = found
        for step in parents:
            place = place[step]
        place[last] = copy.deepcopy(value)
    found["scaling"] = scaling_of(found["probes"]["batch"]["rows"], "batch", NO_BUDGET | dict(budget))
    return found | {"findings": findings_on(found)}


SWEEP = {"probes.batch.rows": [row(1, 0.5, 0.55), row(2, 0.6, 0.65), row(4, 1, 1.05), row(8, 1.95, 2)]}
