"""Damage, kills, a full disk, and runs side by side."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

from tests import graphs
from tests.project import finish
from trtflow.store.files import digest_of_file


def test_damage_to_the_cache_is_noticed_and_repaired(project):
    graphs.add_classifier(project)
    project.publish().expect(0)
    graph = (project.out / "fp16/model.onnx").read_bytes()
    for pattern in ("*/blobs/*.data", "*/records/*/*"):
        project.until_replayed("--allow-unverified")
        for file in project.cache.glob(pattern):
            file.write_bytes(file.read_bytes().replace(b"1", b"2"))
        assert "export" in project.publish().expect(0).stages("ran")
        assert (project.out / "fp16/model.onnx").read_bytes() == graph


# The worker then holds the interpreter's lock in native code, and cannot end itself.
STUCK_WITH_A_CHILD = (
    "child = subprocess.Popen(['sleep', '500']); os.mkdir(f'pid-{os.getpid()}-{child.pid}'); "
    "ctypes.PyDLL(None).sleep(500)"
)


def with_samples_that(project, body):
    graphs.add_classifier(project)
    imports = "import ctypes, os, subprocess, time, numpy"
    project.write("samples.py", f"{imports}\ndef make():\n    {body}\n    yield {{'x': numpy.ones(32)}}")
    return ("--set", "data=samples.py:make")


def test_a_file_edited_in_mid_run_is_not_recorded(project):
    project.write("note.txt", "old")
    arguments = with_samples_that(project, "open('note.txt').read(); os.system('echo new > note.txt')")
    project.apply("--until", "reference", *arguments).expect(4, "note.txt changed while")


def test_a_crash_is_an_error_with_a_log_and_loses_nothing(project):
    run = project.publish(*with_samples_that(project, "ctypes.string_at(0)")).expect(4, "SIGSEGV", "samples.log")
    assert run.result["verdict"] == "error"
    assert "Segmentation fault" in (project.out / "logs/precision-samples.log").read_text()
    assert "export" in project.publish().expect(0).stages("cached")


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_no_worker_behind(project, how, code):
    arguments = with_samples_that(project, STUCK_WITH_A_CHILD)
    process = project.start("apply", "recipe.yaml", *arguments)
    while not (found := list(project.folder.glob("pid-*"))) and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(how)
    finish(process).expect(code)
    assert "interrupted" in (project.out / "result.json").read_text()

    project.publish().expect(0)
    for command_line in (Path(f"/proc/{pid}/cmdline") for pid in found[0].name.split("-")[1:]):
        assert not (command_line.exists() and command_line.read_bytes())
    assert not list(project.cache.glob("*/scratch/*"))


def test_a_folder_that_grows_in_mid_run_is_not_recorded_as_seen(project):
    project.write("more/1", "")
    arguments = with_samples_that(project, "os.listdir('more'); os.system('touch more/2')")
    project.apply("--until", "reference", *arguments).expect(0)
    assert project.apply("--until", "reference", *arguments).reason("reference") == "more changed"


INJECTOR = """
    import errno, os, sys
    how, left = os.environ["FAULT"].split()
    left = int(left)

    def fail(event, arguments):
        global left
        takes_space = event == "os.mkdir" or (event == "open" and (arguments[2] or 0) & os.O_CREAT)
        if takes_space or event in ("os.rename", "os.remove", "os.rmdir"):
            left -= 1
            if left < 0 and how == "kill":
                os.kill(os.getpid(), 9)
            if left < 0 and takes_space and not os.path.exists(arguments[0]):
                raise OSError(errno.ENOSPC, "No space left on device")

    if "apply" in sys.orig_argv:
        sys.dont_write_bytecode = True
        sys.addaudithook(fail)
"""


def assert_consistent(project):
    folder, result = project.out / "fp16", json.loads((project.out / "result.json").read_text())
    if folder.exists():
        for name, digest in json.loads((folder / "manifest.json").read_text())["sha256"].items():
            assert digest_of_file(folder / name) == digest
    for variant in result["variants"]:
        assert not variant["engine"] or digest_of_file(folder / "model.onnx") == variant["precision"]["sha256"]


@pytest.mark.parametrize(("how", "code"), [("kill", -9), ("full", 3)])
def test_a_fault_at_any_write_leaves_cache_and_output_consistent(project, tmp_path, how, code):
    project.write("../inject/sitecustomize.py", INJECTOR)
    graphs.add_classifier(project)
    project.publish().expect(0)
    project.write("out/recipe/fp16/notes.txt", "mine")
    healthy, stride = project.env, int(os.environ.get("TRTFLOW_TEST_STRIDE", 23))

    for write in range(stride // 2, 1000, stride):
        # Each round finds what the last one left, and has a graph, an engine and a folder to make anew.
        settings = ("--set", f"build.keep_in_fp32={('MatMul', 'Relu')[write // stride % 2]}", "--force", "precision")
        project.env = healthy | {"PYTHONPATH": str(tmp_path / "inject"), "FAULT": f"{how} {write}"}
        run = project.publish(*settings)
        assert_consistent(project)
        if not run.code:
            break
        run.expect(code, *["the disk is full"] * (how == "full"))
        project.env = healthy
        project.publish(*settings[:2]).expect(0)
        assert_consistent(project)
        assert (project.out / "fp16/notes.txt").read_text() == "mine"

    assert write > 40
    project.env = healthy
    project.run("cache", "verify").expect(0)
    assert not [*project.cache.glob("*/scratch/*"), *project.out.rglob("*partial"), *project.out.glob(".*/fp16*")]


def test_runs_that_share_a_cache_do_the_work_once_and_survive_pruning(project):
    graphs.add_classifier(project)
    runs = [project.start("apply", "recipe.yaml", "--json", "--allow-unverified", "--out", name) for name in "ab"]
    pruner = """
        import time, pathlib
        from trtflow.store import cache, location, upkeep
        while not pathlib.Path("stop").exists():
            upkeep.prune(cache.Cache(location.cache_root()), most_bytes=0)
            time.sleep(0.02)
    """
    pruning = subprocess.Popen([sys.executable, project.write("prune.py", pruner)], cwd=project.folder, env=project.env)
    try:
        results = [finish(run).expect(0).result for run in runs]
    finally:
        project.write("stop", "")
    assert pruning.wait() == 0
    for stage in ("export", "reference", "cleanup", "check", "build"):
        runs = [run for result in results for run in result["stages"] if not run["subject"]]
        statuses = [run["status"] for run in runs if run["stage"] == stage]
        assert sorted(statuses) == ["cached", "ran"]
    assert digest_of_file(project / "a/fp16/model.plan") == digest_of_file(project / "b/fp16/model.plan")


def test_the_cache_is_listed_verified_pruned_and_capped(project):
    def listed():
        return json.loads(project.run("cache", "list", "--json").expect(0).stdout)

    assert listed()["results"] == []
    project.recipe(graphs.CLASSIFIER_RECIPE)
    for name, seed in (("old", 0), ("new", 5)):
        onnx.save(graphs.classifier(seed), project / "model.onnx")
        project.apply("--until", "export", "--set", f"name={name}").expect(0)
    assert [(entry["recipe"], entry["stage"]) for entry in listed()["results"]] == [
        ("old", "export"),
        ("new", "export"),
    ]

    (project.cache / "v1/blobs/notes.txt").write_text("not ours")
    project.run("cache", "prune", "--older-than", "1d").expect(0)
    assert len(listed()["results"]) == 2
    project.run("cache", "prune", "--size", f"{listed()['bytes'] - 1}B").expect(0)
    assert [entry["recipe"] for entry in listed()["results"]] == ["new"]

    weights = next(project.cache.glob("*/blobs/*.data"))
    weights.write_bytes(bytes(weights.stat().st_size))
    assert weights.name in project.run("cache", "verify").expect(1).stdout
    assert project.apply("--until", "export").reason("export") == "its cached files were missing or damaged"
    project.run("cache", "verify").expect(0)

    onnx.save(graphs.classifier(7), project / "model.onnx")
    project.env["TRTFLOW_CACHE_SIZE"] = "1KiB"
    project.apply("--until", "export", "--set", "name=latest").expect(0)
    assert [entry["recipe"] for entry in listed()["results"]] == ["latest"]
    project.run("cache", "prune", "--older-than", "0").expect(0)
    assert [file.name for file in project.cache.glob("*/blobs/*")] == ["notes.txt"]
    project.run("cache", "prune", "--size", "10").expect(2, "no number with a unit")
