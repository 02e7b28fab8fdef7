"""What reruns, and what does not."""

import json
import os
import random
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import graphs
from trtflow.store import fingerprints
from trtflow.store.files import digest_of_file


def test_a_change_reruns_only_what_it_steers(project):
    graphs.add_classifier(project)
    project.publish().expect(0)

    def reruns(*arguments):
        run = project.publish(*arguments).expect(0)
        return {stage: run.reason(stage) for stage in run.stages("ran")}

    assert reruns("--set", "validate.max_error=0.5") == {}
    assert reruns("--set", "build.workspace=1GiB") == {"build": "build.workspace unset -> 1GiB"}
    assert reruns("--set", "build.profiles.0.batch.max=16").keys() == {"reference", "check", "build"}
    assert reruns("--force", "cleanup") == {"cleanup": "forced"}

    os.utime(project / "model.onnx", (0, 0))
    project.write("recipe.yaml", "# a comment\n" + graphs.CLASSIFIER_RECIPE)
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    assert reruns() == {}

    graphs.add_classifier(project, seed=3)
    changed = reruns()
    assert (len(changed), changed["export"]) == (6, "model.onnx changed")


def test_all_that_the_users_code_reads_is_in_the_key(project):
    graphs.add_classifier(project)
    project.write("../lib/gain.py", "GAIN = 1")
    project.write("offset.txt", "0")
    project.write("batches/1", "")
    project.write(
        "samples.py",
        """
        import os, sys
        import numpy as np
        sys.path.append("../lib")
        from gain import GAIN

        def make():
            for seed in os.listdir("batches"):
                values = np.random.default_rng(int(seed)).normal(size=(4, 32))
                values += os.path.exists("later.txt") + len(os.getenv("SECRET", ""))
                yield {"x": values * GAIN + float(open("offset.txt").read())}
    """,
    )

    # Python would list the working folder for modules, and so see any new file.
    project.env["PYTHONSAFEPATH"] = "1"
    arguments = ("--until", "reference", "--set", "data=samples.py:make")

    def reference(*, then_replay=False):
        run = project.apply(*arguments).expect(0)
        assert run.reason("export") in (None, "first run")
        if then_replay:
            project.until_replayed(*arguments)
        return run.reason("reference")

    reference()
    assert reference(then_replay=True) is None
    project.write("offset.txt", "1")
    assert reference(then_replay=True) == "offset.txt changed"
    project.write("batches/2", "")
    assert reference(then_replay=True) == "batches changed"
    project.write("later.txt", "")
    assert reference() == "later.txt changed"
    project.env["SECRET"] = "hush-hush"
    assert reference(then_replay=True) == "SECRET changed"
    assert not [record for record in project.cache.glob("*/records/*/*") if "hush-hush" in record.read_text()]

    # The same size and time, which is all that Python checks before it trusts bytecode.
    stamp = (project / "../lib/gain.py").stat()
    os.utime(project.write("../lib/gain.py", "GAIN = 2"), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert reference() == "gain.py changed"

    copy = project.folder.parent / "copy"
    for name in ("project", "lib"):
        shutil.copytree(project.folder.parent / name, copy / name)
    project.folder = copy / "project"
    assert reference() is None
    shutil.rmtree(copy.parent / "lib")
    assert reference() is None
    project.write("../lib/gain.py", "GAIN = 3  # a comment")
    assert reference() == "gain.py changed"
    project.write("../lib/gain.py", "GAIN = 3  # another")
    assert reference() is None


def test_files_that_are_missing_made_or_read_in_a_fork_count_too(project):
    graphs.add_classifier(project)
    project.write("forked.txt", "0")
    project.write(
        "samples.py",
        """
        import multiprocessing, os, pathlib
        import numpy as np
        try:
            import local_settings
        except ImportError:
            pass

        def make():
            if not os.path.exists("fetched.npy"):
                np.save("fetched.npy", np.ones((2, 32)))
            with multiprocessing.Pool(1) as pool:
                pool.apply(pathlib.Path("forked.txt").read_text)
            yield {"x": np.load("fetched.npy")}
    """,
    )
    arguments = ("--until", "reference", "--set", "data=samples.py:make")
    project.apply(*arguments).expect(0)
    assert not project.apply(*arguments).stages("ran")
    project.write("forked.txt", "1")
    project.write("local_settings.py", "")
    np.save(project / "fetched.npy", np.ones((3, 32)))
    assert project.apply(*arguments).reason("reference") == "fetched.npy, forked.txt, local_settings.py changed"


def test_a_comment_in_the_models_code_reruns_the_export_alone(project):
    code = """
        import torch
        from layers import Block
        def build():
            return Block()
    """
    project.write("net.py", code)
    layers = """
        import os, torch
        class Block(torch.nn.Linear):
            def __init__(self):
                super().__init__(32, int(os.getenv("WIDTH", 16)))
            def forward(self, x):
                return super().forward(x).relu()
    """
    project.write("layers.py", layers)
    np.savez(project / "samples.npz", x=graphs.normal(8, 32))
    recipe = graphs.CLASSIFIER_RECIPE.replace("path: model.onnx", "factory: net.py:build")
    project.recipe(f"{recipe}inputs: {{x: [batch, 32]}}\ndata: samples.npz")
    project.run("lock", "recipe.yaml").expect(0)
    lock = json.loads((project / "recipe.lock").read_text())
    assert lock["exporter"] == "dynamo"
    assert list(lock["inputs"]) == ["<exported graph>", "layers.py", "net.py", "samples.npz"]
    assert "torch" in lock["versions"]
    assert not project.publish("--locked").expect(0).stages("ran")
    project.env["WIDTH"] = "7"
    assert "export: WIDTH changed\n" in project.run("plan", "recipe.yaml", "--locked").stdout
    del project.env["WIDTH"]
    assert str(project.folder.parent).encode() not in (project.out / "fp16/model.onnx").read_bytes()

    project.folder = shutil.copytree(project.folder, project.folder.with_name("clone"))
    (project / "net.py").write_bytes((project / "net.py").read_bytes().replace(b"\n", b"\r\n"))
    project.write("layers.py", f"\n        # Two lines\n        # of comment.{layers}")
    run = project.publish().expect(0)
    assert (run.stages("ran"), run.reason("export")) == ({"export"}, "layers.py changed")

    np.savez(project / "samples.npz", x=graphs.normal(8, 32, seed=1))
    assert "cached     export\n" in project.run("plan", "recipe.yaml").stdout


def test_an_absolute_path_is_held_to_the_file_that_it_names(project):
    graphs.add_classifier(project)
    original = project / "model.onnx"
    project.recipe(graphs.CLASSIFIER_RECIPE.replace("model.onnx", str(original)))
    project.apply("--until", "export").expect(0)
    project.folder = shutil.copytree(project.folder, project.folder.with_name("clone"))
    onnx.save(graphs.classifier(seed=5), original)
    assert project.apply("--until", "export").reason("export") == "model.onnx changed"


def test_a_variable_may_lead_to_the_same_files_elsewhere(project, tmp_path):
    project.recipe(graphs.CLASSIFIER_RECIPE.replace("model.onnx", "'${MODELS}/model.onnx'"))
    for name, seed in (("first", 0), ("same", 0), ("other", 5)):
        (tmp_path / name).mkdir()
        onnx.save(graphs.classifier(seed), tmp_path / name / "model.onnx", save_as_external_data=True, location="w")

    def export(name):
        project.env["MODELS"] = str(tmp_path / name)
        run = project.apply("--until", "export").expect(0)
        assert list(run.result["inputs"]) == ["${MODELS}/model.onnx", "${MODELS}/w"]
        assert str(tmp_path / name) not in run.stdout
        return run.reason("export")

    assert [export(name) for name in ("first", "same", "other")] == ["first run", None, "w changed"]


def test_deps_adds_what_cannot_be_seen(project):
    graphs.add_classifier(project)
    for name in ("a/one.txt", ".scale", "poetry.lock", "recipe.yaml"):
        project.write(f"tables/{name}", "1")
    project.recipe(graphs.CLASSIFIER_RECIPE + "deps: {files: tables, env: [LEVEL]}")

    def reason():
        return project.apply("--until", "export").expect(0).reason("export")

    assert reason() == "first run"
    for name in (".git/HEAD", "__pycache__/a.pyc", "recipe.lock", "out/recipe/.trtflow/lock"):
        project.write(f"tables/{name}", "")
    assert reason() is None
    for name in (".scale", "poetry.lock", ".new"):
        project.write(f"tables/{name}", "2")
    assert "export: .scale, poetry.lock, tables changed" in project.run("plan", "recipe.yaml").stdout
    for name in (".scale", "poetry.lock"):
        project.write(f"tables/{name}", "1")
    project.write("tables/a/one.txt", "2")
    project.env["LEVEL"] = "top-secret"
    assert reason() == "one.txt, tables, LEVEL changed"
    assert not [file for file in project.cache.rglob("*") if file.is_file() and b"top-secret" in file.read_bytes()]


_EDITS = {
    "weights": lambda project, n: onnx.save(graphs.classifier(n), project / "model.onnx"),
    "broken weights": lambda project, n: onnx.save(graphs.cancelling(), project / "model.onnx"),
    "samples": lambda project, n: np.save(project / "x.npy", graphs.normal(4, 32, seed=n) * 10**n),
    "generator": lambda project, n: project.write("gain.py", f"GAIN = {3000**n}"),
    "hook": lambda project, n: project.write("fix.py", f"def edit(graph):\n    graph.nodes[0].name = 'n{n}'"),
    "touch": lambda project, n: os.utime(project / "model.onnx", (n, n)),
    "move": lambda project, n: setattr(project, "folder", project.folder.rename(f"{project.folder}{n}")),
    "prune": lambda project, n: project.run("cache", "prune", "--size", f"{10 * n}KiB").expect(0),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRTFLOW_TEST_SEEDS", 1))))
def test_after_any_edits_the_cache_gives_what_a_cold_run_gives(project, tmp_path, seed):
    choices = random.Random(seed)
    project.write("samples.py", "import numpy, gain\ndef make():\n    yield {'x': numpy.load('x.npy') * gain.GAIN}")
    for name in ("weights", "samples", "generator", "hook"):
        _EDITS[name](project, 0)
    project.recipe(graphs.CLASSIFIER_RECIPE + "data: samples.py:make\ncleanup: {edit: fix.py:edit}")
    project.env["PYTHONSAFEPATH"] = "1"
    arguments = ("--until", "check", "--set", "build.repair=false")
    project.apply(*arguments).expect(0)
    project.until_replayed(*arguments)

    def outcome(run):
        return run.code, run.variant["verdict"], run.variant["precision"]["sha256"], run.variant["accuracy"]

    for step in range(3):
        for name in choices.sample(sorted(_EDITS), 3):
            _EDITS[name](project, choices.randrange(3))
        setting = choices.choice(
            ["build.profiles.0.batch.max=5", "build.keep_in_fp32=MatMul", "validate.max_error=1e-4"]
        )
        # Only the same command can be replayed, so every other step keeps it.
        if step % 2:
            arguments += ("--set", setting)
        project.env["TRTFLOW_CACHE"] = str(tmp_path / f"cold-{step}")
        cold = outcome(project.apply(*arguments))
        project.env["TRTFLOW_CACHE"] = str(project.cache)
        assert cold == outcome(project.apply(*arguments)) == outcome(project.until_replayed(*arguments))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(edits=st.lists(st.tuples(st.sampled_from(["write", "replace", "touch"]), st.binary(min_size=1, max_size=1))))
def test_a_remembered_hash_is_never_stale(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("fingerprints")
    memory, file = fingerprints.Fingerprints(folder / "memory"), folder / "file"
    file.write_bytes(bytes(300_000))
    for how, byte in edits:
        if how == "replace":
            file.unlink()
        if how != "touch":
            file.write_bytes(byte * 300_000)
        os.utime(file, (0, 0))
        assert memory.digest(file) == digest_of_file(file)


@pytest.mark.slow
def test_bytecode_that_python_keeps_in_a_folder_of_its_own_is_no_input(project, tmp_path):
    graphs.add_classifier(project)
    project.env |= {"PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    project.apply("--until", "export").expect(0)
    shutil.rmtree(tmp_path / "bytecode")
    assert not project.apply("--until", "export").expect(0).stages("ran")
