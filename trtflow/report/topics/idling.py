"""The idle sweep, and the cold start."""

from trtflow.report.answers import probed
from trtflow.report.charts import Bar, Chart, Plot, plot
from trtflow.report.parts import Fold, Row, table
from trtflow.report.view import figure
from trtflow.signature import Json
from trtflow.units import spell_seconds

_STEPS = {
    "import": "importing TensorRT",
    "context": "CUDA context",
    "load": "loading the plan",
    "first_call": "first call",
    "second_call": "second call",
}
_NUMBERS = ("Calls", "p50", "Fastest", "Slowest", "The next call", "Clock, MHz", "Memory, MHz")


def _pause(point: Json) -> str:
    return spell_seconds(point["pause"]) if point["pause"] else "none"


def _sweep(idle: Json) -> Plot:
    points, warm = [idle["busy"], *idle["points"]], idle["kept_warm"]
    columns = {point["pause"]: _pause(point) for point in sorted([*points, warm], key=lambda point: point["pause"])}

    def spread(point: Json) -> tuple[float, float, float]:
        latency = point["latency_ms"]
        return latency["p50"], latency["min"], latency["max" if point["pause"] else "p99"]

    series = {
        name: {list(columns).index(point["pause"]): spread(point) for point in shown}
        for name, shown in (("left idle", points), ("kept warm", [warm]))
    }
    note = "The median, on a line from the fastest call to the slowest; without a pause, to p99."
    return plot("Latency by the pause before a call, ms", note, list(columns.values()), series)


def _row(point: Json) -> Row:
    latency, reasons = point["latency_ms"], point["throttled_by"]
    return (
        _pause(point) + (f", kept warm every {spell_seconds(point['interval'])}" if "interval" in point else ""),
        f"{latency['runs']:,}",
        *(figure(latency[key]) for key in ("p50", "min", "max")),
        figure(point["next_ms"]["p50"]) if "next_ms" in point else "",
        *(str(point[key] or "unknown") for key in ("sm_mhz", "memory_mhz", "p_state")),
        "unknown" if reasons is None else ", ".join(reasons) or "nothing",
    )


def _startup(startup: Json) -> Chart:
    runs = {"With no cached kernels": startup, "With cached kernels": startup["with_cached_kernels"]}
    longest = max(seconds for run in runs.values() for seconds in run["seconds"].values())

    def bars(seconds: Json) -> list[Bar]:
        return [
            Bar(label, "engine", [seconds[step] / longest], f"{seconds[step]:.3f}") for step, label in _STEPS.items()
        ]

    groups = {title: bars(run["seconds"]) for title, run in runs.items()}
    return Chart("Cold start, s", "One start each, in a fresh process.", groups)


def details(benchmark: Json) -> tuple[list[Json], list[Fold]]:
    charts: list[Json] = []
    folds = []
    if idle := probed(benchmark, "idle"):
        points = [idle["busy"], *idle["points"], idle["kept_warm"]]
        rows = table(("Pause", *_NUMBERS, "State", "Held back by"), points, _row, _NUMBERS)
        charts, folds = [_sweep(idle)], [Fold("Pauses", "in ms, with the GPU's state just before the call", [rows])]
    startup = probed(benchmark, "startup")
    return charts + ([_startup(startup)] if startup else []), folds
