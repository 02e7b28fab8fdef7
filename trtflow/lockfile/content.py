"""A result, reduced to what a lock file holds: no dates, no paths of this machine, and rounded figures."""

from trtflow.measure.memory_parts import PARTS
from trtflow.signature import Json, describe_sizes

FORMAT = 1
MEASURED = ("verdict", "error", "speed", "memory")
"""What a variant reached, as opposed to what it was made from."""
GPU_TOTAL, GPU_OWN = "GPU, whole process", "GPU, engine's own"
GPU_PARTS = {part: f"GPU, {title}" for part, title in PARTS.items()}
"""Keys of a variant's `memory`."""

_COMPARED = {"precision": "check", "build": "validate"}


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def kept_nodes(precision: Json) -> dict[str, list[str]]:
    kept: dict[str, list[str]] = {}
    for node in sorted(precision["kept"], key=lambda node: (node["type"], node["node"])):
        kept.setdefault(node["type"], []).append(node["node"])
    return kept


def _errors(variant: Json) -> dict[str, float | None]:
    """The worst for each stage and output. None stands for a NaN, a wrong shape or the like."""
    found: dict[str, list[Json]] = {}
    for comparison in (entry for entry in variant["accuracy"] if entry["stage"] in _COMPARED):
        stage = _COMPARED[comparison["stage"]]
        for row in comparison["rows"]:
            found.setdefault(f"{stage} {row['output'] or ''}".strip(), []).append(row.get("error"))
        if task := comparison["task"]:
            found[f"{stage}, drop in {task['metric']}"] = [max(0.0, task["reference"] - task["found"])]
    return {name: None if None in errors else _rounded(max(errors)) for name, errors in sorted(found.items())}


def _speed(row: Json) -> dict[str, float]:
    gpu, latency = row["gpu_ms"], row["latency_ms"]
    figures = {"gpu_ms": gpu["p50"], "gpu_noise_ms": gpu["noise"]}
    figures |= {"latency_ms": latency["p50"], "latency_noise_ms": latency["noise"], "p99_ms": latency["p99"]}
    return {name: _rounded(value) for name, value in figures.items()}


def _gpu_memory(benchmark: Json) -> dict[str, int]:
    """Without the memory probe, only the parts that the engine asks for are known."""
    probed = benchmark.get("probes", {}).get("memory")
    parts = probed["parts"] if probed else benchmark.get("footprint", {})
    totals = {GPU_TOTAL: probed and probed["total"], GPU_OWN: benchmark.get("engine_memory")}
    sizes = totals | {name: parts.get(part) for part, name in GPU_PARTS.items()}
    return {name: size for name, size in sizes.items() if size is not None}


def _variant(variant: Json) -> Json:
    precision, build = variant["precision"], variant["build"]
    rows = variant["benchmark"]["rows"] if variant["benchmark"] else []
    return {
        "verdict": variant["verdict"],
        "backend": build and build["backend"],
        **(variant["decisions"] or {"raised": [], "ranges_also_from": []}),
        "kept": kept_nodes(precision) if precision else {},
        "graph": precision and precision["sha256"],
        "error": _errors(variant),
        "speed": {describe_sizes(dict(sorted(row["sizes"].items()))): _speed(row) for row in rows},
        "memory": ({"engine": build["bytes"]} if build else {}) | _gpu_memory(variant["benchmark"] or {}),
    }


def lock_of(result: Json) -> Json:
    environment = result["environment"] or {"gpu": None, "versions": {}}
    return {
        "format": FORMAT,
        "name": result["name"],
        "recipe": result["settings"],
        "inputs": result["inputs"],
        # A laptop and CI seldom have the same Python, and it changes no graph.
        "versions": {name: version for name, version in environment["versions"].items() if name != "python"},
        "gpu": environment["gpu"] and {key: str(value) for key, value in environment["gpu"].items()},
        "exporter": (result["export"] or {}).get("exporter"),
        "variants": {variant["name"]: _variant(variant) for variant in result["variants"]},
    }
