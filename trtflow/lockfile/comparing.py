"""What differs between two runs, each given as a lock file's content, and which of it is past a threshold."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field

from trtflow.errors import some_of
from trtflow.lockfile.content import FORMAT, GPU_OWN, GPU_PARTS, GPU_TOTAL, MEASURED
from trtflow.signature import Json
from trtflow.units import format_bytes

ABSENT = "-"
_ROUNDING_ERROR = 1e-6
"""FP32's own. Errors this small double and halve with the order of a sum."""


@dataclass(frozen=True)
class Thresholds:
    """How much each may grow, as a share: 0.05 is 5%."""

    max_slowdown: float | None = None
    max_error_growth: float | None = None
    max_memory_growth: float | None = None


@dataclass(frozen=True)
class Change:
    section: str
    name: str
    a: str
    b: str
    note: str = ""
    fails: bool = False


@dataclass
class Difference:
    a: str
    b: str
    changes: list[Change] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """Why a threshold that was asked for could not be applied, which fails too."""

    @property
    def exit_code(self) -> int:
        return int(bool(self.unjudged) or any(change.fails for change in self.changes))

    def to_json(self) -> Json:
        return {"format": FORMAT, **asdict(self), "exit_code": self.exit_code}


def _texts(section: str, a: Mapping[str, Json], b: Mapping[str, Json], most: int | None = None) -> Iterator[Change]:
    for name in sorted({*a, *b}):
        if a.get(name) != b.get(name):
            yield Change(section, name, str(a.get(name) or ABSENT)[:most], str(b.get(name) or ABSENT)[:most])


def _decisions(name: str, a: Json, b: Json) -> Iterator[Change]:
    yield from _texts("decisions", {f"{name} backend": a["backend"]}, {f"{name} backend": b["backend"]})
    for dtype in sorted({*a["kept"], *b["kept"]}):
        before, after = (set(side["kept"].get(dtype, ())) for side in (a, b))
        moves = [*(f"+{node}" for node in sorted(after - before)), *(f"-{node}" for node in sorted(before - after))]
        if moves:
            yield Change(
                "decisions", f"{name} nodes kept in {dtype}", str(len(before)), str(len(after)), some_of(moves, 4)
            )
    yield from _texts("decisions", {f"{name} graph": a["graph"]}, {f"{name} graph": b["graph"]}, most=12)


def _figure(
    section: str,
    name: str,
    values: Iterable[Json],
    show: Callable[[float], str],
    limit: float | None,
    noise: float = 0.0,
) -> Iterator[Change]:
    a, b = values
    if a == b:
        return
    shown = [ABSENT if value is None else show(value) for value in (a, b)]
    if a is None or b is None:
        yield Change(section, name, shown[0], shown[1])
        return
    note = (f"{b / a - 1:+.1%}" if a else "") + ", within noise" * (abs(b - a) <= noise)
    fails = limit is not None and b > a * (1 + limit) + noise
    note += f", above the {limit * 100:g}% allowed" if fails and limit is not None else ""
    yield Change(section, name, shown[0], shown[1], note.removeprefix(", "), fails)


def _figures(name: str, a: Json, b: Json, thresholds: Thresholds) -> Iterator[Change]:
    for output in a["error"] | b["error"]:
        errors = (side["error"].get(output) for side in (a, b))
        label = f"{name} {output}"
        yield from _figure("accuracy", label, errors, "{:.2e}".format, thresholds.max_error_growth, _ROUNDING_ERROR)
    for shape in a["speed"] | b["speed"]:
        before, after = (side["speed"].get(shape, {}) for side in (a, b))
        for key, title in (("gpu", "GPU time"), ("latency", "p50"), ("p99", "p99")):
            noise = sum(side.get(f"{key}_noise_ms", 0.0) for side in (before, after))
            # A p99 rests on a few calls, and has no measure of its noise.
            limit = None if key == "p99" else thresholds.max_slowdown
            times = (side.get(f"{key}_ms") for side in (before, after))
            yield from _figure("latency", f"{name} {shape} {title}", times, "{:#.3g} ms".format, limit, noise)
    yield from _memory(name, a["memory"], b["memory"], thresholds.max_memory_growth)


def _memory(name: str, a: Mapping[str, int], b: Mapping[str, int], limit: float | None) -> Iterator[Change]:
    """Only totals are held to the limit. Their parts say where a change comes from."""
    total = next((key for key in (GPU_TOTAL, GPU_OWN) if key in a and key in b), None)
    moved = b[total] - a[total] if total else 0
    for key in sorted({**a, **b}, key=lambda key: key in GPU_PARTS.values()):
        sizes = (a.get(key), b.get(key))
        if key not in GPU_PARTS.values() or None in sizes:
            yield from _figure("memory", f"{name} {key}", sizes, format_bytes, limit)
        elif growth := b[key] - a[key]:
            note = f"{'+' * (growth > 0)}{format_bytes(growth)}"
            note += f", {growth / moved:.0%} of the change" if growth * moved > 0 else ""
            yield Change("memory", f"{name} {key}", format_bytes(a[key]), format_bytes(b[key]), note)


def _unjudged(a: Json, b: Json, thresholds: Thresholds) -> Iterator[str]:
    shared = [name for name in b["variants"] if name in a["variants"]]
    missing = [name for name in a["variants"] if name not in shared]
    for option, key in (("max_slowdown", "speed"), ("max_error_growth", "error"), ("max_memory_growth", "memory")):
        if getattr(thresholds, option) is None:
            continue
        flag = f"--{option.replace('_', '-')}"
        lacking = [name for name in shared if not a["variants"][name][key].keys() & b["variants"][name][key].keys()]
        if not shared:
            yield f"{flag}: the two have no variant in common"
        elif missing:
            yield f"{flag}: the second lacks {some_of(missing)}"
        elif lacking:
            yield f"{flag}: the two have no such figure in common for {some_of(lacking)}"
        elif key == "speed" and (a["gpu"] or {}).get("name") != (b["gpu"] or {}).get("name"):
            yield f"{flag}: the two were timed on different GPUs"


def compare(a: Json, b: Json, thresholds: Thresholds, names: tuple[str, str] = ("A", "B")) -> Difference:
    changes = [
        *_texts("recipe", a["recipe"], b["recipe"]),
        *_texts("inputs", a["inputs"], b["inputs"], most=12),
        *_texts("versions", a["versions"], b["versions"]),
        *_texts("GPU", a["gpu"] or {}, b["gpu"] or {}),
        *_texts("decisions", {"exporter": a["exporter"]}, {"exporter": b["exporter"]}),
    ]
    is_gate = thresholds != Thresholds()
    for name in a["variants"] | b["variants"]:
        before, after = (side["variants"].get(name) for side in (a, b))
        was, now = (variant["verdict"] if variant else ABSENT for variant in (before, after))
        if (fails := is_gate and now in ("failed", "error")) or was != now:
            changes.append(Change("verdict", name, was, now, fails=fails))
        if before and after:
            changes += [*_decisions(name, before, after), *_figures(name, before, after, thresholds)]
    order = ["verdict", "recipe", "inputs", "versions", "GPU", "decisions", "accuracy", "latency", "memory"]
    changes.sort(key=lambda change: order.index(change.section))
    return Difference(*names, changes, list(_unjudged(a, b, thresholds)))


_AS_RERUNS_DIFFER = Thresholds(max_slowdown=0.05, max_error_growth=0.25, max_memory_growth=0.01)


def _without_figures(lock: Json) -> Json:
    variants = {name: variant | dict.fromkeys(MEASURED) for name, variant in lock["variants"].items()}
    return lock | {"gpu": None, "variants": variants}


def says_nothing_new(earlier: Json, later: Json) -> bool:
    """Whether the same things were run, and either without the GPU of the earlier run or to much the same figures."""
    if _without_figures(earlier) != _without_figures(later):
        return False
    if earlier["gpu"] != later["gpu"]:
        return not later["gpu"]
    changes = [*compare(earlier, later, _AS_RERUNS_DIFFER).changes, *compare(later, earlier, _AS_RERUNS_DIFFER).changes]
    return not any(change.fails or change.section == "verdict" or change.b == ABSENT for change in changes)
