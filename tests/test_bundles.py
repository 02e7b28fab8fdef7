"""A variant's folder on the machine that is to serve it: golden samples, `verify`, and building again."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import trtflow
from tests import graphs
from tests.project import Project
from trtflow.accuracy.cases import load_arrays, save_arrays
from trtflow.accuracy.golden import compare_golden
from trtflow.bundles.opening import open_bundle
from trtflow.bundles.rebuilding import build_again, build_task
from trtflow.bundles.workshop import workshop
from trtflow.engine.misfits import misfits
from trtflow.engine.plan_header import PlanHeader, read_plan_header
from trtflow.store.files import digest_of_file, read_json, write_json

SAMPLES = graphs.normal(16, 32, seed=7) * 255
"""Far larger than generated ones."""
L4, T4, H100, V100 = (
    {"name": name, "compute_capability": capability}
    for name, capability in (("NVIDIA L4", "8.9"), ("Tesla T4", "7.5"), ("NVIDIA H100", "9.0"), ("Tesla V100", "7.0"))
)


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    """Without a GPU, it publishes one bundle for any recent GPU, and one for Turing alone."""
    project = Project(tmp_path_factory.mktemp("vendor"))
    graphs.add_classifier(project)
    np.savez(project / "samples.npz", x=SAMPLES)
    project.recipe(graphs.CLASSIFIER_RECIPE + "    - batch: 3\ndata: samples.npz")
    project.publish("--out", "any").expect(0)
    project.publish("--out", "turing", "--set", "build.targets=t4").expect(0)
    return project


@pytest.fixture
def bundle(vendor, project, monkeypatch):
    monkeypatch.setenv("TRTFLOW_CACHE", str(project.cache))
    shutil.copytree(vendor / "turing/fp16", project / "turing")
    return shutil.copytree(vendor / "any/fp16", project / "bundle")


def vouch_for(folder, name):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["sha256"][name] = digest_of_file(folder / name)
    (folder / "manifest.json").write_text(json.dumps(manifest, sort_keys=True))


def holds_a_sample(folder):
    return any(SAMPLES[0].tobytes() in file.read_bytes() for file in folder.rglob("*.*"))


def test_golden_samples_are_generated_unless_asked_otherwise(vendor, bundle):
    assert not holds_a_sample(bundle)
    cases = json.loads((bundle / "golden/cases.json").read_text())["reference"]["cases"]
    assert [(case["sizes"]["batch"], case["profiles"]) for case in cases] == [(1, [0]), (3, [1]), (2, [0])]
    vendor.publish("--set", "publish.golden=data").expect(0)
    assert holds_a_sample(vendor.out / "fp16")
    vendor.publish("--set", "publish.golden=false").expect(0)
    assert not (vendor.out / "fp16/golden").exists()


@pytest.mark.parametrize(("gain", "passes"), [(1, True), (1.05, False)])
def test_golden_samples_tell_the_right_model_from_a_wrong_one(bundle, gain, passes):
    first, second = (graphs.normal(32, 64) / 6, graphs.normal(64, 10, seed=1) / 8)

    def run(inputs, profiles):
        yield profiles[0], {"logits": np.maximum(inputs["x"] @ first, 0) @ second * gain}

    vouch_for(bundle, "model.plan")
    opened = open_bundle(bundle, None)
    rows = compare_golden([bundle / name for name in opened.golden], opened.manifest["golden"]["limits"], run)
    assert [row["passed"] for row in rows] == [passes] * 3


def test_a_bundle_cannot_name_code_to_run(bundle, project):
    project.write("trap.py", "open(__file__ + '.ran', 'w')")
    description = json.loads((bundle / "golden/cases.json").read_text())
    description["gates"]["outputs"]["logits"] = {"metric": f"{project / 'trap.py'}:f", "scores": None, "classes": None}
    (bundle / "golden/cases.json").write_text(json.dumps(description))
    files = [bundle / name for name in open_bundle(bundle, None).golden]
    assert compare_golden(files, {}, lambda inputs, profiles: iter([(0, {"logits": inputs["x"][:, :10]})])) == []
    assert not (project / "trap.py.ran").exists()


def test_without_a_gpu_verify_checks_the_files_and_exits_3(bundle, project):
    run = project.run("verify", "bundle", "--json").expect(3, "The files are whole, but there is no usable GPU")
    assert (run.result["verdict"], len(run.result["findings"])) == ("unverified", 1)
    project.run("verify", ".").expect(2, "name a variant's folder")
    (bundle / "golden/0-outputs.npz").unlink()
    project.run("verify", "bundle").expect(2, "golden/0-outputs.npz is missing")


@pytest.mark.parametrize("change", [{"plugins": None}, {"golden": None}, {"sha256": {"model.onnx": "0"}}])
def test_a_manifest_that_is_not_whole_is_named(bundle, project, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(json.dumps(manifest | change))
    project.run("verify", "bundle").expect(2, "manifest.json is damaged")


def test_a_plan_that_is_cut_short_or_of_another_tensorrt_gets_its_own_message(bundle, project):
    whole = (bundle / "model.plan").read_bytes()
    (bundle / "model.plan").write_bytes(whole[:1000])
    project.run("verify", "bundle").expect(2, "model.plan is cut short, at 1,000 of")
    with pytest.raises(trtflow.InputError, match="cut short"):
        trtflow.Engine(bundle / "model.plan")

    (bundle / "model.plan").write_bytes(whole[:24] + bytes([1, 2, 0, 54]) + whole[28:])
    project.run("verify", "bundle").expect(2, "it is from TensorRT-RTX 1.2.0.54, which did not build this bundle")
    vouch_for(bundle, "model.plan")
    project.run("verify", "bundle").expect(3, "It was built by TensorRT-RTX 1.2.0.54, and this machine has 1.")


def test_a_misfit_says_what_it_was_built_for_and_what_to_do(bundle, project):
    turing, default = (read_plan_header(folder / "model.plan") for folder in (project / "turing", bundle))
    rtx = {"rtx": default.version}
    assert misfits(turing, {}, rtx, T4) == misfits(default, {}, rtx, H100) == []
    assert misfits(turing, {}, rtx, H100) == [
        "It was built for compute capability 7.5, and this is the NVIDIA H100 (compute capability 9.0). "
        "Add `h100` to build.targets, or build here."
    ]
    assert "built for Ampere and newer" in misfits(default, {}, rtx, T4)[0]
    assert "Run model.onnx with ONNX Runtime" in misfits(default, {}, rtx, V100)[0]
    assert "pip install tensorrt-rtx" in misfits(default, {}, {"tensorrt": "11.0.0"}, L4)[0]

    own, newer = PlanHeader("tensorrt", 1, "10.13.0.35"), {"tensorrt": "10.14.1.48"}
    assert "built for the NVIDIA L4" in misfits(own, {"built_on": L4, "version_compatible": True}, newer, H100)[0]
    assert misfits(own, {"built_on": L4, "compatibility": "ampere_plus"}, {"tensorrt": "10.13.0"}, H100) == []


def test_a_bundle_holds_all_that_it_takes_to_build_again(bundle, project):
    turing = open_bundle(project / "turing", None)
    with workshop(0) as shop:
        reply = build_again(turing, shop, build_task(turing, shop.machine | {"gpu": None}, []))
        again = read_plan_header(shop.cache.blobs.folder / reply["artifacts"]["plan"][0])
        assert again == read_plan_header(bundle / "model.plan") != turing.header
        (turing.folder / "model.onnx").write_bytes(b"")
        with pytest.raises(trtflow.RecipeError, match=r"model\.onnx is changed"):
            build_again(turing, shop, build_task(turing, shop.machine, []))


def test_serving_imports_no_framework_and_no_recipe():
    heavy = {"torch", "tensorflow", "onnx", "onnxruntime", "polygraphy", "pydantic", "yaml"}
    program = f"import sys, trtflow; trtflow.Engine; sys.exit(', '.join({heavy} & set(sys.modules)) or 0)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
def test_a_bundle_built_without_a_gpu_verifies_and_wrong_outputs_fail(bundle, project):
    assert project.run("verify", "bundle", "--json").expect(0, "passed").result["rows"]
    outputs = bundle / "golden/1-outputs.npz"
    save_arrays(outputs, {"logits": load_arrays(outputs)["logits"] * 1.1})
    vouch_for(bundle, "golden/1-outputs.npz")
    project.run("verify", "bundle").expect(1, "at batch=3, `logits` has an error of")


@pytest.mark.gpu
def test_a_bundle_for_turing_is_explained_and_built_again_once(bundle, project, caplog):
    # Whether it loads all the same is up to TensorRT.
    run = project.run("verify", "turing")
    assert run.code in (0, 3)
    run.expect(run.code, "It was built for compute capability 7.5, and this is the", "would build one from model.onnx")
    inputs, expected = (load_arrays(bundle / f"golden/1-{side}.npz") for side in ("inputs", "outputs"))
    for _ in range(2):
        with trtflow.Engine.load(project / "turing") as engine:
            np.testing.assert_allclose(engine.run(inputs)["logits"], expected["logits"], atol=2e-2)
    assert caplog.text.count("building an engine") == 1


@pytest.mark.gpu
def test_an_engine_is_published_only_if_it_passes_on_its_golden_samples(project):
    graphs.add_classifier(project)
    arguments = ("--set", "benchmark=false")
    stages = project.apply(*arguments).expect(0).result["stages"]
    assert [run["status"] for run in stages if run["subject"] == "golden samples"] == ["ran"]
    project.run("verify", "out/recipe/fp16").expect(0, "passed")

    # Outputs that the engine cannot give, in the place of those that `check` recorded.
    for file in project.cache.glob("*/records/*/*"):
        if golden := (record := read_json(file))["artifacts"].get("golden"):
            blobs = file.parents[2] / "blobs"
            wrong = save_arrays(project / "wrong.npz", {"logits": load_arrays(blobs / golden[2])["logits"] * 1.1})
            golden[2] = wrong.rename(blobs / f"{digest_of_file(wrong)}.npz").name
            write_json(file, record)
    run = project.apply(*arguments).expect(1, "`trtflow verify` would refuse the engine", "`logits` has an error of")
    assert (run.variant["verdict"], run.variant["engine"]) == ("failed", None)
