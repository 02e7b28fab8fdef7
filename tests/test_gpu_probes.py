"""The probes and `trtflow bench` on a real GPU."""

import json
import shutil
import subprocess
import sys

import onnx
import pytest

import trtflow
from tests import graphs
from tests.project import Project
from trtflow.recipe.sections.benchmark import PROBES

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("probes")]

WIDTH = 2048
WEIGHT_BYTES = 2 * WIDTH * WIDTH * 2
RECIPE = """
model: {path: model.onnx}
build: {precision: fp16, workspace: 64MiB, profiles: [{batch: [1, 2, 4]}]}
benchmark: {duration: 20ms, shapes: {batch: [4]}, probes: all, pauses: [750ms], pause_repeats: 1}
"""


@pytest.fixture(scope="module")
def applied(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("probes"), gpu=True)
    model = graphs.parse(
        f"""wide (float[batch, 256, {WIDTH}] x) => (float[batch, 256, {WIDTH}] y) {{
            ["up/product"] hidden = MatMul(x, up)
            ["up/relu"] active = Relu(hidden)
            ["down/product"] y = MatMul(active, down)
        }}""",
        up=graphs.normal(WIDTH, WIDTH) / 45,
        down=graphs.normal(WIDTH, WIDTH, seed=1) / 45,
    )
    onnx.save(model, project / "model.onnx")
    project.recipe(RECIPE)
    run = project.apply().expect(0)
    shutil.copy(project.out / "fp16/model.plan", project / "bare.engine")
    return project, run


@pytest.fixture
def probes(applied):
    return applied[1].variant["benchmark"]["probes"]


def test_every_probe_answers_and_is_in_the_report(applied, probes):
    project, run = applied
    assert [stage["reason"] for stage in run.result["stages"] if stage["status"] == "failed"] == []
    assert list(probes) == list(PROBES)
    page = (project.out / "report.html").read_text()
    for title in (
        "Latency distribution",
        "Throughput by batch",
        "Slowest layers",
        "Latency by the pause",
        "Cold start",
    ):
        assert title in page


def test_the_parts_of_the_memory_agree_with_nvml(applied, probes):
    memory, benchmark = probes["memory"], applied[1].variant["benchmark"]
    parts = memory["parts"]
    assert memory["counted_for"] == "this process"
    assert parts["weights"] == pytest.approx(WEIGHT_BYTES, rel=0.1)
    assert parts["io"] == pytest.approx(2 * 4 * 256 * WIDTH * 4, rel=0.01)
    assert benchmark["engine_memory"] == parts["weights"] + parts["activations"] + parts["io"]
    assert parts["context"] > 50 * 2**20
    assert abs(parts["rest"]) < 0.1 * memory["total"]
    assert memory["host"]["resident"] > memory["host"]["pinned"] > 0


def test_layers_lead_back_to_their_nodes_and_modules(probes):
    layers = probes["layers"]["layers"]
    assert {node for layer in layers for node in layer["nodes"]} >= {"up/product", "down/product"}
    products = [layer for layer in layers if layer["multiplies"]]
    assert {module for layer in products for module in layer["modules"]} == {"up", "down"}
    assert all((layer["precision"], layer["tensor_cores"]) == ("float16", True) for layer in products), products


def test_the_sweeps_cover_what_was_asked_for(applied, probes):
    points = applied[1].variant["benchmark"]["scaling"]["points"]
    assert [point["batch"] for point in points] == [1, 2, 4]
    for point in points:
        assert min(point["split_ms"].values()) > -1e-9
        assert sum(point["split_ms"].values()) == pytest.approx(point["latency_ms"]["p50"])
    assert [row["streams"] for row in probes["streams"]["rows"]] == [1, 2, 4]
    (rested,) = probes["idle"]["points"]
    assert (rested["pause"], rested["latency_ms"]["runs"]) == (0.75, 2)
    assert rested["sm_mhz"] > 0 and rested["p_state"].startswith("P")
    assert probes["cpu"]["rows"][0]["waits"].keys() == {"spin", "block", "auto"}
    assert probes["startup"]["seconds"]["first_call"] > probes["startup"]["seconds"]["second_call"]


def test_each_probe_is_cached_on_its_own_and_a_budget_measures_nothing(applied):
    project, _ = applied
    other = ("--out", "other", "--set", "benchmark.probes=idle", "--set", "benchmark.pauses=10ms")
    run = project.apply(*other, "--set", "benchmark.budget.gpu_memory=1MiB").expect(1, "above the budget of 1 MiB")
    assert [stage["subject"] for stage in run.result["stages"] if stage["status"] == "ran"] == ["idle"]


def test_bench_takes_a_bare_plan_and_notes_a_neighbour(applied):
    project, _ = applied
    busy = """
import numpy, trtflow
engine, inputs = trtflow.Engine("bare.engine"), {"x": numpy.ones((4, 256, 2048), "float32")}
print(engine.warm_up(inputs), flush=True)
while True: engine.time_on_gpu(inputs, 100)
"""
    command = [sys.executable, "-c", busy]
    with subprocess.Popen(command, cwd=project.folder, env=project.env, stdout=subprocess.PIPE) as neighbour:
        try:
            assert neighbour.stdout.readline()
            options = ("--shapes", "batch=2", "--duration", "700ms", "--probes", "layers", "--json")
            run = project.run("bench", "bare.engine", *options).expect(0, "batch=2: GPU")
        finally:
            neighbour.kill()
    benchmark = run.variant["benchmark"]
    assert run.result["verdict"] == "unverified"
    assert "shared_gpu" in [found["rule"] for found in benchmark["findings"]], benchmark["conditions"]
    assert "up/product" in [node for layer in benchmark["probes"]["layers"]["layers"] for node in layer["nodes"]]
    assert json.loads((project / "out/bare-bench/result.json").read_text())["command"] == "bench"


def test_bench_takes_a_bundle_and_gates_it(applied, monkeypatch):
    project, _ = applied
    monkeypatch.setenv("TRTFLOW_CACHE", str(project.cache))
    options = {"shapes": {"batch": [4]}, "duration": "20ms", "budget": {"p50": "1us"}}
    result = trtflow.bench(project.out / "fp16", out=project / "timed", **options)
    assert (result.verdict, result.exit_code) == ("failed", 1)
    assert "above the budget" in (project / "timed/report.html").read_text()
    assert trtflow.diff(project.out, project / "timed").changes
