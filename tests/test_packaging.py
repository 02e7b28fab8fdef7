"""trtflow as users install it, and the examples as they run them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trtflow
from tests import graphs

ROOT = Path(__file__).parents[1]


def test_the_public_namespace():
    errors = {"TrtflowError", "RecipeError", "MachineError", "StageError", "EngineError", "InputError"}
    functions = {"apply", "bench", "plan", "lock", "tune", "verify", "diff", "load_recipe"}
    assert set(trtflow.__all__) == {*functions, "Engine", "Recipe", "Result", "__version__", *errors}
    assert all(hasattr(trtflow, name) for name in trtflow.__all__)


def test_an_install_from_git_runs_outside_the_checkout(project, tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    for name in ("trtflow", "templates"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        subprocess.run(["git", *command.split()], cwd=clone, check=True, capture_output=True)
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, f"git+{clone.as_uri()}"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(clone)

    graphs.add_classifier(project)
    project.env["PYTHONPATH"] = str(site)
    with (site / "trtflow/report/templates/report.css").open("a") as installed:
        installed.write("/* from the wheel */")
    project.publish().expect(0)
    assert "from the wheel" in (project.out / "report.html").read_text()


@pytest.mark.parametrize("name", ["pytorch", "onnx"])
def test_an_example_builds(project, name):
    shutil.copytree(ROOT / "examples" / name, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    run = project.publish().expect(0)
    assert run.result["evidence"]["inputs"] == "data"
    assert all(variant["accuracy"][0]["passed"] and variant["engine"] for variant in run.result["variants"])


def test_init_drafts_a_recipe_that_works_and_overwrites_nothing(project):
    model = graphs.parse('g (float[?, 4] "in: #1", int64[?, steps] ids) => (float[?, 4] y) { y = Relu("in: #1") }')
    (project / "my model.bin").write_bytes(model.SerializeToString())
    project.run("init", "my model.bin").expect(0, "recipe.yaml")
    drafted = (project / "recipe.yaml").read_text()
    assert project.publish().expect(0).result["name"] == "my model"

    project.run("init", "my model.bin").expect(2, "exists already")
    assert (project / "recipe.yaml").read_text() == drafted
    project.run("init", "missing.onnx", "--out", "other.yaml").expect(2, "there is no file")
