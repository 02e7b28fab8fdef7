"""Exporting on one machine and finishing on another, which has neither the framework nor the project."""

import shutil

import numpy as np
import pytest

from tests import graphs
from tests.project import Project

NET = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(32, 16), nn.ReLU())

def edit(graph):
    graph.name = "edited"
"""


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("laptop"))
    project.write("net.py", NET)
    np.savez(project.folder.parent / "samples.npz", x=graphs.normal(8, 32))
    project.env["SAMPLES"] = str(project.folder.parent)
    project.recipe("""
        model: {factory: net.py:build}
        inputs: {x: [batch, 32]}
        data: ${SAMPLES}/samples.npz
        export: {exporter: torchscript}
        cleanup: {edit: net.py:edit}
        build: {precision: fp16, profiles: [{batch: {min: 1, opt: 2, max: 4}}]}
    """)
    project.first = project.apply("--until", "export", "--archive", "stages.zip").expect(0, "Wrote stages.zip")
    return project


@pytest.fixture
def server(project, laptop):
    shutil.copy(laptop / "stages.zip", project.folder)
    project.write("../blocked/torch.py", "raise ImportError('no framework here')")
    project.env["PYTHONPATH"] = ":".join([str(project / "../blocked"), project.env.get("PYTHONPATH", "")])
    return project


def test_the_second_machine_finishes_with_the_same_result(laptop, server):
    run = server.publish("--set", "build.workspace=1GiB", recipe="stages.zip").expect(0)
    assert (run.stages("ran"), run.reason("export")) == ({"check", "build"}, "from the archive")
    assert run.result["inputs"] == laptop.first.result["inputs"]
    assert "torch" in run.result["environment"]["versions"]
    assert laptop.publish().expect(0).variant["accuracy"] == run.variant["accuracy"]
    assert (server.out / "fp16/model.onnx").read_bytes() == (laptop.out / "fp16/model.onnx").read_bytes()
    assert server.check("--set", "build.precision=bf16", recipe="stages.zip").expect(0).variant["accuracy"][0]["passed"]


def test_its_records_enter_no_cache_where_they_would_hold_for_other_files(server):
    run = server.check("--remote-cache", "../remote", "--push", recipe="stages.zip").expect(0)
    assert (run.stages("ran"), run.result["pushed"]["results"]) == ({"check"}, 2)
    assert len(list(server.cache.glob("v1/records/*/*"))) == 2


def test_what_needs_the_project_is_refused(laptop, server):
    server.check("--set", "build.profiles.0.batch.max=8", recipe="stages.zip").expect(2, "Write stages.zip again")
    server.check("--set", "model.weights=other.pt", recipe="stages.zip").expect(2, "`model` is settled in stages.zip")
    server.check("--locked", recipe="stages.zip").expect(2, "use it where the archive is written")
    laptop.apply("--archive", "other.zip").expect(2, "add `--until check`")
    laptop.check("--archive", "net.py").expect(2, "will not be replaced")


@pytest.mark.parametrize("spoil", [lambda whole: whole[:-100], lambda whole: whole.replace(b"NUMPY", b"NUMPX")])
def test_a_damaged_archive_says_so(server, spoil):
    (server / "stages.zip").write_bytes(spoil((server / "stages.zip").read_bytes()))
    server.check(recipe="stages.zip").expect(2, "stages.zip is cut short or damaged")
