"""A run with nothing to do is answered from a receipt, and only while nothing that it depended on has changed."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest
from filelock import FileLock

import trtflow
from tests import graphs
from tests.project import Project, finish
from tests.test_cache_faults import INJECTOR, assert_consistent
from trtflow.engine.identity import accounts_for, machine_identity

PUBLISH, NO_FAULT = "--allow-unverified", "kill 1000000"
pytestmark = pytest.mark.xdist_group("replay")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """It runs a copy of trtflow, which tests may edit."""
    project, checkout = Project(tmp_path_factory.mktemp("replay")), Path(trtflow.__file__).parents[1]
    for name in ("trtflow", "templates"):
        shutil.copytree(checkout / name, project / f"../source/{name}")
    # As for the installed command, the working folder is not searched for modules.
    project.env |= {"PYTHONPATH": str(project.folder.with_name("source")), "PYTHONSAFEPATH": "1"}
    # The fault is named in a file, since another environment would take the full path.
    fault = project.write("../fault", NO_FAULT)
    project.write("../source/sitecustomize.py", INJECTOR.replace('os.environ["FAULT"]', f"open('{fault}').read()"))
    graphs.add_classifier(project)
    (project / "recipe.yaml").rename(project / "base.yaml")
    project.recipe("extends: base.yaml")
    project.publish().expect(0)
    return project


@pytest.fixture
def replaying(built):
    built.until_replayed(PUBLISH).expect(0)
    return built


def test_a_replay_gives_what_the_full_path_gives_at_its_own_time(replaying):
    def outcome(run):
        result, page = (replaying.out / "result.json").read_text(), (replaying.out / "report.html").read_text()
        assert json.loads(result) == run.result
        assert f"{run.result['finished'][11:16]} UTC · " in page
        assert f"{run.result['seconds']:.1f} s in all" in page
        timeless = run.result | {"finished": None, "seconds": None}
        return run.code, timeless, sorted(run.stderr.splitlines()), re.sub(r".*(UTC · | s in all).*", "", page)

    shutil.rmtree(replaying.cache / "v1/receipts")
    full = replaying.publish()
    expected = outcome(full)
    for name in ("result.json", "report.html"):
        (replaying.out / name).unlink()
    time.sleep(1 - time.time() % 1)
    again = replaying.publish()
    assert (full.is_replay, again.is_replay, outcome(again)) == (False, True, expected)
    assert again.result["finished"] > full.result["finished"]
    assert not again.stages("ran")
    assert replaying.until_replayed().expect(3, "not published").variant["older_engine"] == "fp16/model.plan"


def test_an_edit_to_the_recipes_base_or_to_a_template_shows(replaying):
    page = replaying.write("page.j2", "old at {{ result.finished }}")
    replaying.write("base.yaml", graphs.CLASSIFIER_RECIPE + "report: {template: page.j2}")
    replaying.until_replayed(PUBLISH)
    before = page.stat()
    os.utime(replaying.write("page.j2", "new at {{ result.finished }}"), ns=(before.st_atime_ns, before.st_mtime_ns))
    finished = replaying.publish().result["finished"]
    assert (replaying.out / "report.html").read_text() == f"new at {finished}"

    # No blank can stand for a part of the time.
    replaying.write("page.j2", "{{ result.finished[:4] }}")
    assert not any(replaying.publish().is_replay for _ in range(2))
    replaying.write("base.yaml", graphs.CLASSIFIER_RECIPE)


def test_a_published_file_is_restored_as_often_as_it_goes(replaying):
    plan = replaying.out / "fp16/model.plan"
    whole = plan.read_bytes()
    for damage in (lambda: plan.write_bytes(whole[::-1]), plan.unlink, plan.unlink):
        damage()
        replaying.publish().expect(0)
        assert plan.read_bytes() == whole


_CHANGES = {
    "a variable": lambda project: project.env.update(NVIDIA_DRIVER_CAPABILITIES="compute"),
    "a package": lambda project: (project / "../source/new-1.0.dist-info").mkdir(),
    "our template": lambda project: os.utime(project / "../source/templates/report.css"),
    "a blob": lambda project: os.utime(next(project.cache.glob("*/blobs/*.plan"))),
    "the receipt": lambda project: [file.write_text("{}") for file in project.cache.glob("*/receipts/*")],
}


@pytest.mark.parametrize("change", _CHANGES)
def test_a_change_takes_the_full_path(replaying, change):
    _CHANGES[change](replaying)
    assert not replaying.publish().expect(0).is_replay


def test_a_replay_counts_as_use_and_takes_its_turn(replaying):
    for record in replaying.cache.glob("*/records/*/*"):
        os.utime(record, (0, 0))
    assert replaying.publish().is_replay
    replaying.run("cache", "prune", "--older-than", "1d").expect(0)
    assert not replaying.publish().stages("ran")

    replaying.until_replayed(PUBLISH)
    with FileLock(replaying.out / ".trtflow/lock"):
        process = replaying.start("apply", "recipe.yaml", PUBLISH)
        assert "waiting for another run" in process.stderr.readline()
    finish(process).expect(0)


def test_a_fault_in_a_replay_leaves_the_output_consistent(replaying):
    for fault, code in (("kill 2", -9), ("kill 6", -9), ("full 2", 3), ("kill 3", -9), (NO_FAULT, 0)):
        replaying.write("../fault", fault)
        replaying.publish().expect(code)
        assert_consistent(replaying)
    assert not list(replaying.out.rglob("*partial"))


def test_an_edit_to_trtflow_takes_the_full_path(replaying):
    module = replaying / "../source/trtflow/recipe/rules.py"
    module.write_text(module.read_text() + "print('edited', file=__import__('sys').stderr)\n")
    replaying.publish().expect(0, "edited")


def test_a_gpu_that_linux_does_not_account_for_is_never_replayed(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    bare, gpu = {"driver": "", "gpus": {}, "devices": {}}, {"name": "NVIDIA A100"}
    wsl = bare | {"devices": {"/dev/dxg": True}}
    server = {"driver": "580.1", "gpus": {"0000:01:00.0": ["Model: A100"]}, "devices": {"/dev/nvidia0": True}}
    assert [accounts_for(machine, None) for machine in (bare, wsl, server)] == [True, False, False]
    assert [accounts_for(machine, gpu) for machine in (bare, wsl, server)] == [False, False, True]
    assert not accounts_for(server, {"name": "NVIDIA A100 MIG 1g.5gb"})


@pytest.mark.gpu
def test_a_pass_on_a_gpu_is_replayed_only_while_that_gpu_is_there(project):
    if not Path("/proc/driver/nvidia/gpus").is_dir():
        pytest.skip("the driver does not describe its GPUs in /proc")
    graphs.add_classifier(project)
    arguments = ("--set", "benchmark.duration=20ms")
    project.apply(*arguments).expect(0)
    result = project.until_replayed(*arguments).expect(0, "speed is from the cache").result
    assert result["verdict"] == "passed"
    assert result["environment"]["gpu"]["driver"] in machine_identity()["driver"]
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    project.apply(*arguments).expect(3)
