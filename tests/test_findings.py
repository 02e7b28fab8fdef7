"""Each rule on both sides of its threshold, and what a batch sweep is taken to say."""

import pytest

from tests.measurements import MIB, NO_BUDGET, SWEEP, benchmark, row, steady
from trtflow.measure.findings import RULES
from trtflow.measure.scaling import scaling_of

ROWS, PAUSE = "probes.batch.rows", "probes.idle.points.1.latency_ms"
SLOW_ONES = {f"probes.layers.layers.{index}.tensor_cores": False for index in (1, 2)}
NOBODY_KNOWN_BUSY = {"conditions.busy_processes": None}

CASES = [
    ("shared_gpu", "conditions.busy_processes", 1, 2, {"conditions.open_processes": 3}, "2 processes ran kernels"),
    ("shared_gpu", "conditions.open_processes", 1, 2, NOBODY_KNOWN_BUSY, "may have been shared"),
    ("throttled", "conditions.throttled_by", {"heat": 0.09}, {"heat": 0.1}, {}, "as low as 1500 of 1980 MHz"),
    ("unsteady", "rows.0.gpu_ms.noise", 0.18, 0.2, {}, "0.200 ms apart, around 1.90 ms"),
    ("unsteady", "rows.0.gpu_ms.noise", 0.009, 0.011, {"rows.0.gpu_ms": steady(0.02)}, "drifted"),
    ("saturation", f"{ROWS}.1", row(2, 3.5, 3.55), row(2, 3.6, 3.65), {ROWS: [row(1, 1.9, 2), None]}, "at batch 1:"),
    (
        "room_for_larger_batches",
        f"{ROWS}.1",
        row(2, 3.6, 3.65),
        row(2, 3.5, 3.55),
        {ROWS: [row(1, 1.9, 2), None]},
        "rising",
    ),
    (
        "bound_by_launches",
        f"{ROWS}.1",
        row(2, 2.9, 3),
        row(2, 2.8, 2.9),
        {ROWS: [row(1, 1.9, 2), None]},
        "1.07 ms do not",
    ),
    ("time_off_the_gpu", f"{ROWS}.0", row(1, 1.42, 2), row(1, 1.38, 2), {}, "31% of a call at batch=1"),
    ("time_off_the_gpu", f"{ROWS}.0", row(1, 0.01, 0.1), row(1, 0.01, 0.12), {}, "from pinned inputs"),
    ("more_streams", "probes.streams.rows.1.samples_per_second", 570, 580, {}, "engine.map"),
    ("more_workspace", "probes.workspace.unlimited.rows.0.gpu_ms.p50", 1.81, 1.8, {}, "build.workspace"),
    (
        "more_workspace",
        "rows.0.gpu_ms.noise",
        0.11,
        0.1,
        {"probes.workspace.unlimited.rows.0.gpu_ms.p50": 1.7},
        "1.70 ms",
    ),
    ("no_faster_than_fp16", "in_fp16", {"rows": [row(1, 2.01, 3)]}, {"rows": [row(1, 1.99, 3)]}, {}, "at any shape"),
    ("no_cuda_graph", "probes.cpu.rows.0.cuda_graph", True, False, {}, "takes the CPU 0.200 ms"),
    ("long_tail", "rows.0.latency_ms.p99", 2.9, 3.1, {}, "comes from the host"),
    ("long_tail", "rows.0.latency_ms.p99", 2.9, 3.1, {"rows.0.gpu_ms.p99": 3}, "comes from the GPU"),
    ("long_tail", "rows.0.latency_ms.p99", 0.14, 0.16, {"rows.0.latency_ms": steady(0.05)}, "p99 0.160 ms"),
    ("slow_after_a_pause", PAUSE, steady(2.9), steady(3.1), {}, "clock stayed at 1980 MHz (P0)"),
    ("slow_after_a_pause", PAUSE, steady(2.9), steady(3.1), {"probes.idle.points.1.sm_mhz": 345}, "from 1980 to 345"),
    ("slow_after_a_pause", PAUSE, steady(2.9), steady(3.1), {"probes.idle.busy.sm_mhz": None}, "clocks are unknown"),
    ("spinning", "probes.cpu.rows.0.waits.auto.cpu_cores", 0.54, 0.56, {}, "A blocking wait uses 25%"),
    ("compiles_at_startup", "probes.startup.seconds.first_call", 0.7, 0.8, {}, "1.1 s, and 0.5 s once"),
    ("mostly_context", "probes.memory.parts.libraries", 0, MIB, {}, "take 501 MiB"),
    ("large_activations", "footprint.activations", 255 * MIB, 256 * MIB, {}, "Profile 1 needs"),
    ("large_activations", "footprint.weights", 301 * MIB, 299 * MIB, {"footprint.activations": 300 * MIB}, "300 MiB"),
    ("unexplained_memory", "probes.memory.parts.rest", 99 * MIB, 101 * MIB, {}, "come to 899 MiB"),
    ("unexplained_memory", "probes.memory.parts.rest", -99 * MIB, -101 * MIB, {}, "by 101 MiB"),
    ("one_slow_layer", "probes.layers.layers.0.ms", 2.2, 2.3, {}, "20% of the time: `encoder.0`"),
    ("products_without_tensor_cores", "probes.layers.layers.2.ms", 0.9, 1.1, SLOW_ONES, "`encoder.1`, `encoder.2`"),
    ("products_without_tensor_cores", "probes.layers.layers.2.multiplies", False, True, SLOW_ONES, "20% of the time"),
]


def said(found):
    return {each["rule"]: " ".join(each[key] for key in ("text", "evidence", "advice")) for each in found["findings"]}


def test_a_calm_benchmark_has_no_findings_and_every_rule_has_a_case():
    assert benchmark()["findings"] == []
    assert {rule.__name__ for rule in RULES} == {"best_within_budget", *(case[0] for case in CASES)}


@pytest.mark.parametrize(("rule", "path", "quiet", "loud", "setting", "phrase"), CASES, ids=[c[0] for c in CASES])
def test_a_rule_speaks_only_past_its_threshold(rule, path, quiet, loud, setting, phrase):
    assert rule not in said(benchmark(setting | {path: quiet}))
    assert phrase in said(benchmark(setting | {path: loud}))[rule]


@pytest.mark.parametrize(("kept_warm", "advice"), [(2.9, "keep_warm=0.02"), (3.1, "does not cure it")])
def test_keeping_warm_is_advised_only_where_it_halves_the_delay_of_the_same_pause(kept_warm, advice):
    changes = {"probes.idle.points.0.latency_ms": steady(4), PAUSE: steady(20)}
    found = benchmark(changes | {"probes.idle.kept_warm.latency_ms": steady(kept_warm)})
    assert advice in said(found)["slow_after_a_pause"]


@pytest.mark.parametrize(("seconds", "best"), [(None, None), (0.5e-3, None), (1.04e-3, 2), (1.06e-3, 4), (1, 4)])
def test_the_best_batch_is_the_smallest_that_gives_nearly_all_that_the_budget_allows(seconds, best):
    found = benchmark(SWEEP, {"p99": seconds})
    assert (found["scaling"]["best_within_budget"], found["scaling"]["saturates_at"]) == (best, 4)
    assert said(found).get("best_within_budget", "").startswith("The best batch") == bool(best)


def test_what_bounds_each_batch():
    def bounds(*rows):
        return [point["bound"] for point in scaling_of(rows, "batch", NO_BUDGET)["points"]]

    assert bounds(*SWEEP[ROWS]) == ["launches", "compute", "compute", "compute"]
    assert bounds(row(1, 0.5, 0.55), row(16, 2.2, 2.3), row(32, 2.6, 2.7)) == ["launches", "compute", "compute"]
    assert bounds(row(1, 1, 3) | {"pinned_latency_ms": steady(1.1)}) == ["transfers"]
    assert bounds(row(1, 0.21, 0.25) | {"cuda_graph": False}) == ["launches"]
    assert bounds(row(1, 0.21, 0.25)) == ["compute"]


def test_rows_of_other_lengths_are_no_part_of_the_sweep():
    rows = [row(b, 1, 1) | {"sizes": {"batch": b, "length": n}} for b, n in ((8, 16), (4, 512), (1, 16))]
    assert [point["batch"] for point in scaling_of(rows, "batch", NO_BUDGET)["points"]] == [1, 8]
