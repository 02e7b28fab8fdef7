"""`trtflow tune`, and the `runtime` section that it may write."""

import json
from dataclasses import astuple

import numpy as np
import pytest

import trtflow
from tests import graphs
from trtflow.measure import racing
from trtflow.pipeline.session import Share, session_for
from trtflow.recipe.loading import with_changes
from trtflow.search.objectives import Ratios, ratios_of
from trtflow.search.options import ROUNDS, Option, Position, combined
from trtflow.search.outcome import Tuned, write_recipe
from trtflow.search.trials import Trials
from trtflow.signature import Signature, Tensor

IMAGES = Signature((Tensor("x", ("batch", 3, 224, 224), "float32"),), (Tensor("y", ("batch", 10), "float32"),))
STEM = """stem (float[batch, 3, 224, 224] x) => (float[batch, 64] y) {
    features = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, weights)
    active = Relu(features)
    pooled = GlobalMaxPool(active)
    y = Flatten(pooled)
}"""


def options(project, objective="latency", may_change_io=False, **changes):
    graphs.add_classifier(project)
    recipe = with_changes(trtflow.load_recipe(project / "recipe.yaml"), changes)
    at = Position(
        recipe, IMAGES, recipe.benchmark_sizes, objective, ["fp16"], {"validate.max_error": 0.01}, may_change_io
    )
    return recipe, {option.label: option for options_at in ROUNDS for option in options_at(at)}


@pytest.mark.parametrize("objective", ["latency", "throughput", "memory"])
def test_every_option_gives_a_valid_recipe_that_keeps_the_users_profiles_first(project, objective):
    recipe, found = options(project, objective, may_change_io=True)
    for chosen in (*([option] for option in found.values()), found.values()):
        changed = with_changes(recipe, combined(recipe, chosen))
        changed.check_outputs(IMAGES)
        assert changed.profiles[0] == recipe.profiles[0]


def test_the_contract_and_the_gate_change_only_where_the_user_allows(project):
    _, found = options(project, "memory")
    assert not any("io_types" in key or "fold" in key for option in found.values() for key in option.changes)
    assert found["precision int8-weights"].changes["validate.max_error"] == 0.01
    assert "float16 inputs and outputs" in options(project, may_change_io=True)[1]


def test_only_large_even_batches_are_split(project):
    _, found = options(project, **{"benchmark.shapes": {"batch": [1, 2, 7, 8]}})
    assert [option.changes for label, option in found.items() if label.startswith("split")] == [
        {"runtime.split": [8], "build.profiles": [{"batch": 4}]}
    ]


def test_objectives_weigh_shapes_and_noise():
    rows = [
        {"samples": 1, "gpu_ms": [1, 0.5], "latency_ms": [2, 2], "pipelined_ms": [1, 0.5]},
        {"samples": 8, "gpu_ms": [2, 4], "latency_ms": [4, 1], "pipelined_ms": [2, 3]},
    ]
    race = {"rows": rows, "memory": [100, 90]}
    assert astuple(ratios_of(race, "latency")) == pytest.approx((1, 0.5, 0.9))
    assert ratios_of(race, "throughput") == Ratios(2, 1.5, 0.9)
    assert Ratios(0.98, 0.98, 1).is_a_gain("latency", changes_calls=False)
    assert not Ratios(0.98, 0.98, 1).is_a_gain("latency", changes_calls=True)
    assert not Ratios(0.5, 0.5, 1).is_a_gain("memory", changes_calls=False)


def test_a_race_at_best_ignores_rounds_that_other_work_disturbed():
    def entrants():
        seconds = iter([1, 1, 3, 3, 3, 3])
        return [lambda runs: [next(seconds)] * runs, lambda runs: [2] * runs]

    assert racing.race(entrants(), 1) == [3000, 2000]
    assert racing.race(entrants(), 1, at_best=True) == [1000, 2000]


def test_the_written_recipe_extends_the_original(project):
    recipe, found = options(project)
    changes = combined(recipe, [found["a fixed profile for each shape"], Option("", {"validate.max_error": 1e-5})])
    race = {"rows": [{"sizes": {"bat\nch": 1}, "gpu_ms": [2, 1], "latency_ms": [3, 2]}], "memory": [1, 2]}
    file = write_recipe(Tuned("latency", "GPU", "passed", [], 0, changes, [], race), project / "new.yaml", recipe.path)
    written = trtflow.load_recipe(file)
    assert [list(profile["batch"]) for profile in written.profiles] == [[1, 4, 8], [1] * 3, [4] * 3, [8] * 3]
    assert written.settings.validation.max_error == 1e-5
    assert "2.000 -> 1.000" in file.read_text()


def test_refusals_come_before_any_work(project):
    graphs.add_classifier(project)
    project.run("tune", "recipe.yaml").expect(3, "it needs a GPU")
    project.run("tune", "recipe.yaml", "--objective", "latancy").expect(2, "did you mean `latency`")
    project.run("tune", "recipe.yaml", "--time", "5").expect(2, "--time")
    project.run("tune", "recipe.yaml", "--out", "../other.yaml").expect(2, "must lie beside recipe.yaml")
    mine = project.write("recipe.tuned.yaml", "mine")
    project.run("tune", "recipe.yaml").expect(2, "overwrites nothing")
    assert mine.read_text() == "mine"
    assert not list(project.cache.glob("*/records/*/*"))


def test_a_build_that_outlasts_its_time_is_stopped(project, monkeypatch):
    graphs.add_classifier(project)
    project.write("hooks.py", "import threading\n\ndef stall(graph):\n    threading.Event().wait()\n")
    monkeypatch.setenv("TRTFLOW_CACHE", str(project.cache))
    with session_for(project / "recipe.yaml", (), None, device=0, share=Share()) as session:
        trials = Trials(session, session.recipe, 0, session.observer)
        with pytest.raises(trtflow.TrtflowError, match=r"interrupted|SIGKILL"):
            trials.build({"cleanup.edit": "hooks.py:stall"}, [], "", is_validated=False, seconds=3)


@pytest.mark.parametrize(
    ("split", "profiles", "message"),
    [(7, [[1, 7, 8]], "no halves"), (6, [[1, 4, 8]], "is not validated"), (8, [8], "add `- batch: 4`")],
)
def test_a_split_that_cannot_be_validated_is_refused(project, split, profiles, message):
    recipe, _ = options(project, **{"runtime.split": split, "build.profiles": [{"batch": p} for p in profiles]})
    with pytest.raises(trtflow.RecipeError, match=message):
        recipe.check_outputs(IMAGES)


@pytest.mark.gpu
def test_tune_writes_a_recipe_that_passes_and_a_second_search_runs_nothing(project):
    graphs.save(project / "model.onnx", STEM, weights=graphs.normal(64, 3, 7, 7) / 12)
    project.recipe("""
        model: {path: model.onnx}
        build: {precision: fp16, profiles: {batch: [1, 2, 16]}}
        benchmark: {shapes: {batch: 16}, duration: 20ms}
    """)
    tuned = project.run("tune", "recipe.yaml", "--json").expect(0, "Wrote recipe.tuned.yaml").result
    assert {step["option"]: step["outcome"] for step in tuned["steps"]}["rewrite patches"] == "does not apply"
    assert project.apply(recipe="recipe.tuned.yaml").expect(0).stages("ran") <= {"baseline"}
    records = set(project.cache.glob("*/records/*/*"))
    again = project.run("tune", "recipe.yaml", "--json", "--out", "again.yaml").expect(0).result
    assert (again["changes"], set(project.cache.glob("*/records/*/*"))) == (tuned["changes"], records)


@pytest.mark.gpu
@pytest.mark.parametrize(("last", "code"), [("Relu(x)", 0), ("Softmax<axis = 0>(x)", 1)])
def test_a_split_is_validated_and_kept_in_the_bundle(project, last, code):
    graphs.save(project / "model.onnx", f"g (float[batch, 4] x) => (float[batch, 4] y) {{ y = {last} }}")
    project.recipe("{model: {path: model.onnx}, build: {profiles: {batch: [1, 2, 8]}}, runtime: {split: 8}}")
    project.apply("--set", "benchmark.duration=20ms").expect(code)
    if not code:
        assert json.loads((project.out / "fp32/manifest.json").read_text())["runtime"] == {"split": [8]}
        with trtflow.Engine.load(project.out / "fp32") as engine:
            x = graphs.normal(8, 4)
            assert engine.splits({"x": x})
            np.testing.assert_array_equal(engine(x=x)["y"], np.maximum(x, 0))
