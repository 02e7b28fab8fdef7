"""`apply --ray` on a real cluster, whose nodes are labelled with GPUs and build real engines without them."""

import contextlib
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests import graphs, servers
from tests.project import finish
from trtflow.accuracy.cases import load_arrays
from trtflow.engine.targets import folder_for

pytestmark = pytest.mark.xdist_group("ray")


def started(**gpu_of_node):
    return contextlib.closing(servers.RayCluster(**gpu_of_node))


@pytest.fixture(scope="module")
def mixed():
    with started(first="L4", second="A10G") as cluster:
        yield cluster


@pytest.fixture
def ray(mixed, project):
    project.env |= mixed.env
    graphs.add_classifier(project)
    return "--ray", mixed.address


def test_each_target_is_built_on_its_own_node_and_published_beside_the_others(project, ray):
    run = project.publish(*ray, "--set", "build.targets=[l4, a10g]").expect(0, "build fp16 on l4", "a10g: unverified")
    ran = [stage for stage in run.result["stages"] if stage["status"] == "ran"]
    builds = {stage["gpu"]: stage["node"] for stage in ran if stage["stage"] == "build"}
    assert builds.keys() == {"l4", "a10g"} and builds["l4"] != builds["a10g"]
    assert [stage["stage"] for stage in ran if not stage["gpu"]] == [
        "export",
        "reference",
        "cleanup",
        "precision",
        "precision",
        "check",
        "check",
    ]
    assert [(entry["engine"], entry["targets"]) for entry in run.variant["engines"]] == [
        ("fp16/model.plan", ["l4"]),
        ("fp16/a10g/model.plan", ["a10g"]),
    ]
    for folder, capability in (("fp16", "8.9"), ("fp16/a10g", "8.6")):
        bundle = project.run("inspect", project.out / folder, "--json").expect(0).result
        assert (bundle["problems"], bundle["manifest"]["compute_capabilities"]) == ([], [capability])
    engines = json.loads((project.out / "fp16/manifest.json").read_text())["engines"]
    for name, capability, folder in (
        ("NVIDIA A10G", "8.6", "a10g"),
        ("NVIDIA L4", "8.9", ""),
        ("NVIDIA A40", "8.6", "a10g"),
    ):
        assert folder_for(engines, {"name": name, "compute_capability": capability}) == folder
    assert "fp16 on each GPU" in (project.out / "report.html").read_text()
    assert "Finished engine building" in (project.out / "logs/build-fp16-on-a10g.log").read_text()

    # The same facts give the same keys here.
    assert project.publish("--set", "build.targets=l4").expect(0).stages("ran") == set()
    assert sorted(path.name for path in (project.out / "fp16").iterdir()) == [
        "golden",
        "manifest.json",
        "model.onnx",
        "model.plan",
    ]


def test_what_cannot_work_is_said_before_any_stage(project, ray):
    run = project.publish(*ray, "--set", "build.targets=[l4, h100]").expect(
        3, "no node of the cluster has h100; it has a10g, l4"
    )
    assert run.result["stages"] == []
    project.apply(*ray).expect(2, "name those to build for: `targets: [a10g, l4]`")
    project.apply("--ray", f"{servers.LOOPBACK}:{servers.free_port()}").expect(3, "nothing answers at")
    project.apply("--ray", "local").expect(2, "a running cluster's address")
    project.apply(*ray, "--device", "1").expect(2, "--device has no meaning")


SAMPLES = """
import os, sys
import numpy as np
sys.path.append("../lib")
from gain import GAIN

def make():
    print("in", os.getcwd().partition("/cache/")[0])
    values = np.load(os.path.join(os.environ["STORE"], "values.npy")) * GAIN
    values += float(open("latest/../offset.txt").read())
    if os.path.exists("large.npy"):
        values += np.load("large.npy")[0]
    yield {"x": values}
"""


def outputs_of_the_reference(project):
    return sorted(blob.name for blob in project.cache.glob("v1/blobs/*.npz"))


def test_the_users_code_and_files_get_there_and_stay_in_the_key(project, ray, mixed):
    store = project.write("../store/unused", "").parent
    np.save(store / "values.npy", graphs.normal(8, 32))
    np.save(project / "large.npy", np.ones(2**18))
    shutil.move(project / "model.onnx", store)
    project.write("../lib/gain.py", "GAIN = 2")
    project.write("offset.txt", "0")
    project.write("runs/offset.txt", "1")
    (project / "latest").symlink_to(project.write("runs/first/unused", "").parent)
    project.write("samples.py", SAMPLES)
    for unread in (".env", "../lib/customers.db", "../store/customers.db"):
        project.write(unread, "never-sent")
    project.recipe(graphs.CLASSIFIER_RECIPE.replace("model.onnx", "'${STORE}/model.onnx'") + "data: samples.py:make")
    project.env["STORE"] = str(store)

    def reference(*arguments):
        return project.apply("--until", "reference", *arguments).expect(0)

    log = Path(reference(*ray).result["stages"][-1]["log"]).read_text()
    assert f"in {mixed.folder}" in log and "once more, with ../lib" in log
    assert not any(b"never-sent" in blob.read_bytes() for blob in mixed.folder.glob("*/cache/v1/blobs/*"))
    on_the_cluster = outputs_of_the_reference(project)
    assert reference().stages("ran") == set()
    assert reference("--force", "reference").stages("ran") == {"reference"}
    assert outputs_of_the_reference(project) == on_the_cluster

    project.write("../lib/gain.py", "GAIN = 3")
    assert reference(*ray).reason("reference") == "gain.py changed"


@pytest.mark.slow
def test_what_would_differ_from_a_local_run_is_refused(project, ray):
    project.write("samples.py", "import os\ndef make():\n    yield {'x': [[float(os.getenv('LEVEL', 0))] * 32]}")
    project.env["LEVEL"] = "2"
    until = ("--until", "reference", "--set", "data=samples.py:make", *ray)
    project.apply(*until).expect(2, "reads $LEVEL, which has another value on the node")
    project.apply(*until, "--set", "deps.env=LEVEL").expect(0)
    assert {
        float(load_arrays(blob).get("x", np.full(1, 2)).mean()) for blob in project.cache.glob("v1/blobs/*.npz")
    } == {2}

    project.env["HOME"] = str(project.write("../home/.mylib/gain", "5").parents[1])
    project.write("samples.py", "import os\ndef make():\n    yield os.path.exists(os.path.expanduser('~/.mylib/gain'))")
    project.apply(*until).expect(2, "/.mylib/gain by its absolute path, and the node has nothing there")


@pytest.mark.slow
def test_a_machine_outside_the_cluster_gets_the_users_own_traceback(project, ray, mixed):
    project.write("samples.py", "def make():\n    yield 1 / 0")
    run = project.apply("--until", "reference", "--set", "data=samples.py:make", "--ray", mixed.client_address)
    assert run.expect(2, f'File "{project / "samples.py"}", line 2', "ZeroDivisionError").stages("ran") == {"export"}


@pytest.mark.slow
def test_several_recipes_run_side_by_side_and_ctrl_c_ends_them(project, ray):
    project.write("wrong.yaml", "model: {path: nowhere.onnx}")
    run = project.run("apply", "recipe.yaml", "wrong.yaml", "--json", "--until", "export", *ray)
    assert [result["exit_code"] for result in run.expect(2, "recipe.yaml: export").result] == [0, 2]

    # Each can end only once the other has begun.
    marks = project.cache.with_name("marks")
    marks.mkdir()
    for name in ("a", "b"):
        project.write(f"{name}.py", f"import os, time\nos.mkdir({str(marks / name)!r})\ntime.sleep(500)")
        project.write(f"{name}.yaml", f"model: {{factory: '{name}.py:make'}}")
    process = project.start("apply", "a.yaml", "b.yaml", "--until", "export", *ray)
    servers.wait_until(lambda: len(list(marks.iterdir())) == 2 or process.poll(), "both to begin")
    process.send_signal(signal.SIGINT)
    finish(process).expect(130, "interrupted")
    assert project.apply("--until", "export", "--force", "export", *ray).expect(0).stages("ran") == {"export"}


STUCK_ONCE = """
import contextlib, os, time
import numpy as np

def error(actual, expected):
    with contextlib.suppress(FileExistsError):
        os.symlink(os.getcwd(), {mark!r})
        time.sleep(500)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
"""


@pytest.mark.slow
def test_variants_match_a_local_run_though_a_node_is_killed(project):
    graphs.add_classifier(project)
    np.savez(project / "samples.npz", x=graphs.normal(64, 32))
    mark = project.write("../mark", "")
    project.write("gate.py", STUCK_ONCE.format(mark=str(mark)))
    project.recipe("""
        model: {path: model.onnx}
        data: samples.npz
        build: {precision: [fp16, int8], targets: l4, profiles: [{batch: {min: 1, opt: 4, max: 8}}]}
        validate: {outputs: {logits: {metric: "gate.py:error", max_error: 0.2}}}
    """)

    def outcome(run):
        graph = {variant["name"]: (project.out / variant["onnx"]).read_bytes() for variant in run.result["variants"]}
        return {v["name"]: (v["verdict"], v["accuracy"], graph[v["name"]]) for v in run.result["variants"]}

    local = outcome(project.publish().expect(0))
    shutil.rmtree(project.cache)
    shutil.rmtree(project.out)
    mark.unlink()
    with started(first="L4", second="L4") as cluster:
        project.env |= cluster.env
        process = project.start("apply", "recipe.yaml", "--json", "--allow-unverified", "--ray", cluster.address)
        servers.wait_until(lambda: mark.is_symlink() or process.poll() is not None, "a check")
        cluster.kill(mark.readlink().relative_to(cluster.folder).parts[0])
        run = finish(process).expect(0, "lost its node")
    assert outcome(run) == local
    assert "lost its node" in (project.out / "report.html").read_text()
