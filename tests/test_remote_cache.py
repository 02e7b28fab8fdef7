"""A cache that a team shares: in a folder, and on a real S3 server."""

import json
import shutil
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import graphs, servers
from tests.project import Project
from trtflow.store.files import digest_of_file, sealed, unsealed
from trtflow.store.secrets import without_secrets

SAMPLES = graphs.normal(16, 32, seed=7)
STAGES = {"export", "reference", "cleanup", "precision", "check", "build"}


def add_model(project):
    graphs.add_classifier(project)
    np.savez(project / "samples.npz", x=SAMPLES)
    project.recipe(graphs.CLASSIFIER_RECIPE + "data: samples.npz")


@pytest.fixture(scope="module")
def pusher(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pusher"))
    add_model(project)
    project.remote = project.cache.with_name("remote")
    project.first = project.publish("--remote-cache", project.remote, "--push").expect(0, "Pushed 9 results")
    return project


@pytest.fixture
def remote(pusher, project, tmp_path):
    """A copy of what was pushed, and `project` as a colleague's clone that uses it."""
    add_model(project)
    project.env["TRTFLOW_REMOTE_CACHE"] = str(shutil.copytree(pusher.remote, tmp_path / "remote"))
    return tmp_path / "remote" / "v1"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def published(project):
    return {name: (project.out / "fp16" / name).read_bytes() for name in ("model.plan", "model.onnx")}


def test_a_colleague_runs_no_stage_and_fetches_only_what_is_published(pusher, project, remote):
    before = files_in(remote)
    assert {stage["status"] for stage in project.run("plan", "recipe.yaml", "--json").result["stages"]} == {
        "cached",
        "skipped",
    }
    shutil.rmtree(project.cache)
    run = project.publish().expect(0)
    assert (run.stages("cached"), run.reason("build")) == (STAGES, "from the remote cache")
    assert run.result["warnings"] == []
    assert published(project) == published(pusher)
    assert run.variant["accuracy"] == pusher.first.variant["accuracy"]
    assert sorted(
        blob.suffix for blob in project.cache.glob("v1/blobs/*") if blob.suffix not in (".log", ".npz", ".json")
    ) == [
        ".onnx",
        ".plan",
    ]

    # It is read-only without --push, and is not needed a second time.
    assert project.publish("--set", "build.workspace=1GiB").expect(0).stages("ran") == {"build"}
    assert files_in(remote) == before
    shutil.rmtree(remote)
    again = project.publish().expect(0)
    assert (again.stages("cached"), again.result["warnings"]) == (STAGES, [])


def test_samples_outputs_and_logs_stay_local_unless_asked(pusher, project, remote, tmp_path):
    golden = {digest_of_file(file) for file in (pusher.out / "fp16/golden").glob("*.npz")}
    assert {path.stem for path in (remote / "blobs").iterdir() if path.suffix in (".npz", ".log")} == golden
    assert not any(SAMPLES[0].tobytes() in content for content in files_in(remote).values())

    # Another precision needs the samples, so the stages that make them run, and no others.
    other = ("--set", "build.precision=fp32")
    planned = project.run("plan", "recipe.yaml", "--json", "--set", "validate.outputs.logits=cosine")
    assert "reference" in planned.stages("would run")
    run = project.check(*other).expect(0)
    assert run.stages("ran") == {"reference", "precision", "check"}
    assert "the remote cache did not give them" in run.reason("reference")
    assert [stage["stage"] for stage in run.result["stages"]] == [
        "export",
        "reference",
        "cleanup",
        "precision",
        "check",
    ]

    pusher.publish("--remote-cache", remote.parent, "--push-data").expect(0)
    shutil.rmtree(project.cache)
    assert project.check(*other).expect(0).stages("ran") == {"precision", "check"}
    log = next(stage["log"] for stage in project.publish().result["stages"] if stage["stage"] == "build")
    assert "build fp16: first run" in (project.out / log).read_text()


def test_other_weights_are_never_served_by_the_remote(project, remote):
    graphs.add_classifier(project, seed=3)
    assert project.apply("--until", "cleanup").expect(0).stages("ran") == {"export", "cleanup"}


def test_damage_is_made_again_and_a_push_mends_it(pusher, project, remote):
    for blob in (remote / "blobs").glob("*.onnx"):
        blob.write_bytes(blob.read_bytes()[::-1])
    next((remote / "blobs").glob("*.plan")).unlink()
    run = project.publish("--push").expect(0, "holds a damaged file, v1/blobs/")
    assert {"export", "build"} <= run.stages("ran")
    assert published(project)["model.onnx"] == published(pusher)["model.onnx"]
    assert "damaged" in (project.out / "report.html").read_text()

    shutil.rmtree(project.cache)
    run = project.publish().expect(0)
    assert (run.stages("ran"), run.result["warnings"]) == (set(), [])


def with_artifact(envelope, name):
    envelope["record"]["artifacts"]["graph"] = [name]
    return sealed(envelope)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda envelope: sealed(envelope)[:-9],
        lambda envelope: sealed(envelope | {"key": "0" * 64}),
        lambda envelope: sealed(envelope | {"record": envelope["record"] | {"observed": [1]}}),
        lambda envelope: with_artifact(envelope, "../../../project/model.onnx"),
    ],
    ids=["cut short", "of another key", "of another shape", "naming a path outside"],
)
def test_a_record_that_is_not_sound_is_ignored(project, remote, spoil):
    for file in remote.glob("records/*/*"):
        file.write_bytes(spoil(unsealed(file.read_bytes())))
    assert project.apply("--until", "export").expect(0, "holds a damaged file, v1/records/").stages("ran") == {"export"}


def test_a_remote_that_is_absent_or_unknown_costs_a_warning(project):
    add_model(project)
    for url, cause in (("../nowhere", "nothing was ever pushed"), ("s4://bucket", "Protocol not known")):
        shutil.rmtree(project.cache, ignore_errors=True)
        assert project.apply("--until", "export", "--remote-cache", url).expect(0, cause).stages("ran") == {"export"}
    assert not (project / "../nowhere").exists()
    project.apply("--push").expect(2, "--push needs a place")


def test_a_server_that_never_answers_costs_one_wait_and_no_secret(project):
    add_model(project)
    project.write(
        "samples.py", "import os\ndef make():\n    print(dict(os.environ).values())\n    yield {'x': [[0.0] * 32]}"
    )
    with socket.create_server((servers.LOOPBACK, 0)) as silent:
        url = f"ftp://someone:hunter%2F22@{servers.LOOPBACK}:{silent.getsockname()[1]}/cache"
        project.env |= {"TRTFLOW_REMOTE_CACHE": url, "TRTFLOW_REMOTE_TIMEOUT": "0.5s"}
        run = project.publish("--push", "-v", "--set", "data=samples.py:make").expect(0, "no answer")
    assert (run.stages("ran"), len(run.result["warnings"]), run.result["pushed"]["results"]) == (STAGES, 1, 0)
    kept = [*files_in(project.out).values(), *files_in(project.cache).values()]
    assert not any(b"hunter" in content for content in (run.stderr.encode(), run.stdout.encode(), *kept))


@given(st.text("abcXYZ019%-_+=", min_size=6), st.sampled_from(["https://me:{}@host/a", "abfs://box/a?sv=1&sig={}"]))
@settings(derandomize=True, max_examples=50, deadline=None)
def test_no_part_of_a_url_that_may_be_secret_is_shown(secret, form):
    url = form.format(secret)
    assert secret not in without_secrets(f"cannot open '{url}/v1': 403 for {secret}", url)


def test_s3(pusher, project, tmp_path):
    add_model(project)
    with servers.s3_server(tmp_path, "team") as environment:
        project.env |= environment
        shutil.copytree(pusher.cache, project.cache)
        project.publish("--remote-cache", "s3://typo/cache", "--push").expect(0, "no such bucket")
        project.env["TRTFLOW_REMOTE_CACHE"] = "s3://team/cache"
        assert project.publish("--push").expect(0).result["pushed"] == pusher.first.result["pushed"]
        shutil.rmtree(project.cache)
        shutil.rmtree(project.out)
        run = project.publish("--push").expect(0)
    assert (run.stages("cached"), run.result["warnings"]) == (STAGES, [])
    assert run.result["pushed"] == {"results": 0, "bytes": 0}
    assert published(project) == published(pusher)
    assert json.loads((project.out / "fp16/manifest.json").read_text())["verdict"] == "unverified"
