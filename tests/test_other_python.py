"""`model.python`: a second environment that holds the framework, and neither trtflow nor TensorRT."""

import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ALWAYS_NEEDED = ("numpy", "onnx", "onnx-ir")
RECIPE = """
    model: {factory: net.py:build, python: training/bin/python}
    build: {profiles: [{batch: {min: 1, opt: 2, max: 4}}]}
"""
NET = """
    import importlib.util, pathlib, sys
    import keras
    assert pathlib.Path(sys.prefix).name == "training"
    assert not any(map(importlib.util.find_spec, ["pydantic", "yaml", "tensorrt_rtx", "onnxruntime"]))
    def build():
        return keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(2, "gelu", name="y")])
"""


def with_requirements(names):
    found, pending = {}, list(names)
    while pending:
        distribution = metadata.distribution(pending.pop())
        if found.setdefault(distribution.name, distribution) is distribution:
            required = map(Requirement, distribution.requires or ())
            pending += [r.name for r in required if not r.marker or r.marker.evaluate({"extra": ""})]
    return found.values()


def environment(project, *packages):
    """Made offline, by linking to packages of the environment that runs the tests."""
    root = project / "training"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))
    for distribution in with_requirements(packages):
        for entry in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / entry).exists():
                (site / entry).symlink_to(distribution.locate_file(entry))
    return site


@pytest.fixture
def project(project):
    project.env.pop("PYTHONPATH", None)
    project.env.pop("KERAS_BACKEND", None)
    project.write("net.py", NET)
    project.recipe(RECIPE)
    return project


@pytest.mark.slow
def test_a_tensorflow_environment_gives_an_engine_and_its_versions_count(project):
    site = environment(project, *ALWAYS_NEEDED, "tensorflow", "tf2onnx")
    project.publish().expect(0)
    assert (project.out / "fp32/model.plan").is_file()
    assert not project.publish().expect(0).stages("ran")

    next(site.glob("tf2onnx-*.dist-info")).unlink()
    (site / "tf2onnx").unlink()
    project.publish().expect(3, "tf2onnx is not installed in", "training/bin/python", "pip install tf2onnx")


def test_without_tensorflow_keras_runs_on_torch(project):
    environment(project, *ALWAYS_NEEDED, "keras", "torch", "onnxscript")
    run = project.check().expect(0)

    assert {"export", "reference", "check"} <= run.stages("ran")


def test_a_missing_package_gets_its_install_command(project):
    environment(project, "numpy", "onnx")
    project.check().expect(3, "onnx_ir is not installed in", "training/bin/python", "pip install onnx-ir")


def test_a_package_that_does_not_load_is_named(project):
    site = environment(project, *ALWAYS_NEEDED)
    (site / "torch.py").write_text("import numpy; numpy.gone")
    project.recipe("model: {hub: ., python: training/bin/python}")
    project.check().expect(3, "torch is installed but does not load", "gone", "pip install torch")


def test_the_baseline_needs_nothing_more_than_the_other_stages(project):
    environment(project, *ALWAYS_NEEDED)
    imports = (
        "import trtflow.stages.baseline, trtflow.frameworks.source, trtflow.measure.timing, trtflow.accuracy.cases"
    )
    command = [project / "training/bin/python", "-c", imports]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("python", "code", "phrase"),
    [
        ("./nowhere/python", 2, "model.python"),
        ("no-such-python", 3, "cannot start no-such-python"),
        ("false", 3, "false is no Python that trtflow can use"),
        ("./net.py", 3, "cannot start net.py"),
    ],
)
def test_a_wrong_interpreter_is_named(project, python, code, phrase):
    project.check("--set", f"model.python={python}").expect(code, phrase)
