"""`trtflow lock`, `apply --locked` and `trtflow diff`."""

import copy
import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import trtflow
from tests import graphs


def test_a_lock_pins_the_search_and_fails_where_anything_has_moved(project, tmp_path):
    onnx.save(graphs.cancelling(), project / "model.onnx")
    for index in range(20):
        project.write(f"samples/{index}.npy", "")
        np.save(project / f"samples/{index}.npy", graphs.normal(32, seed=index))
    recipe = graphs.CLASSIFIER_RECIPE + "data: samples\ndeps: {env: LEVEL}\n"
    project.recipe(recipe)
    project.publish("--locked").expect(2, "`trtflow lock` writes it")

    project.run("lock", "recipe.yaml").expect(0, "Wrote recipe.lock, with the verdict unverified")
    text = (project / "recipe.lock").read_text()
    lock = json.loads(text)
    assert list(lock["inputs"]) == ["$LEVEL", "model.onnx", "samples/"]
    assert {"away", "back"} <= set(lock["variants"]["fp16"]["raised"])
    assert len(text) < 2000
    assert str(tmp_path) not in text
    assert not project.out.exists()

    # A clone with an empty cache, and the recipe as another would type it.
    project.folder = shutil.copytree(project.folder, tmp_path / "clone")
    project.env["TRTFLOW_CACHE"] = str(tmp_path / "empty")
    project.recipe("# Ours\n" + recipe.replace("fp16", "HALF").replace("{min: 1, opt: 4, max: 8}", "[1, 4, 8]"))
    run = project.publish("--locked").expect(0)
    assert not [stage for stage in run.result["stages"] if "trial" in (stage["subject"] or "")]
    assert run.variant["precision"]["sha256"] == lock["variants"]["fp16"]["graph"]
    assert project.run("diff", "recipe.lock", "out/recipe").expect(0).stdout == "No differences.\n"

    def refused(*phrases, arguments=()):
        run = project.publish("--locked", *arguments).expect(1, "recipe.lock no longer holds", *phrases)
        assert (run.result["verdict"], run.variant["engine"]) == ("failed", None)
        return run

    np.save(project / "samples/3.npy", graphs.normal(32, seed=99))
    refused("samples/ changed")
    project.env["LEVEL"] = "2"
    onnx.save(graphs.classifier(), project / "model.onnx")
    project.write("recipe.lock", text.replace(f'"onnx": "{onnx.__version__}"', '"onnx": "1.0"'))
    moves = ("$LEVEL changed", "model.onnx changed", f"onnx 1.0 -> {onnx.__version__}", "workspace unset -> 1GiB")
    assert not refused(*moves, arguments=("--set", "build.workspace=1G")).stages("ran")
    assert "model.onnx changed" in project.run("plan", "recipe.yaml", "--locked").expect(1).stdout


def test_locking_again_loses_nothing(project):
    graphs.add_classifier(project)
    file = project.write("recipe.lock", "# poetry's")
    project.run("lock", "recipe.yaml").expect(2, "will not replace it")
    file.unlink()
    project.run("lock", "recipe.yaml").expect(0)
    text = file.read_text()

    failing = ("--set", "validate.max_error=1e-9", "--set", "build.repair=false")
    project.run("lock", "recipe.yaml", *failing).expect(1, "no lock file was written")
    assert file.read_text() == text

    file.write_text(text.replace('  "name"', '<<<<<<< HEAD\n  "name"'))
    project.publish("--locked").expect(2, "merge conflict")
    project.run("lock", "recipe.yaml").expect(0)
    assert file.read_text() == text

    from_a_gpu = text.replace('"gpu": null', '"gpu": {"name": "Made-up GPU"}').replace("unverified", "passed")
    file.write_bytes(from_a_gpu.replace("\n", "\r\n").encode("utf-8-sig"))
    project.run("lock", "recipe.yaml").expect(0, "up to date")
    assert "Made-up GPU" in file.read_text()
    project.publish("--locked").expect(0)


def test_a_lock_holds_in_another_checkout_and_for_nothing_else(project, tmp_path):
    graphs.add_classifier(project)
    project.recipe(
        graphs.CLASSIFIER_RECIPE.replace("fp16", "fp32") + "data: samples.py:make\ncleanup: {edit: fix.py:edit}"
    )
    names = ["gain.txt", "../outside/extra.txt", *(f"{folder}/{index}" for folder in "tu" for index in range(17))]
    for name in names:
        project.write(name, "1\n")
    project.write(
        "samples.py",
        f"""
        import glob, numpy
        def make():
            for file in ["gain.txt", *glob.glob("[tu]/*"), *glob.glob("{tmp_path}/outside/*")]:
                open(file).read()
            yield {{"x": numpy.ones((4, 32))}}
        """,
    )
    project.write(
        "fix.py",
        """
        import os
        def edit(graph):
            os.getenv("API_TOKEN")
            graph.nodes[1].name = os.getenv("BEND", "bend")
        """,
    )
    project.run("lock", "recipe.yaml").expect(0)
    # A variant for `--variant` to leave out, without the time that it takes to build.
    lock = json.loads((project / "recipe.lock").read_text())
    lock["variants"]["tf32"] = lock["variants"]["fp32"]
    project.write("recipe.lock", json.dumps(lock))

    def moves(command="apply"):
        options = ["--allow-unverified"] * (command == "apply")
        run = project.run(command, "recipe.yaml", "--locked", "--variant", "fp32", *options)
        assert run.code == ("no longer holds" in run.stdout + run.stderr), run.stderr
        return " ".join((run.stdout + run.stderr).split()) if run.code else None

    def as_on_windows(*names):
        for name in names:
            (project / name).write_bytes((project / name).read_bytes().replace(b"\n", b"\r\n"))

    project.env |= {"API_TOKEN": "a colleague's", "HOME": str(tmp_path)}
    as_on_windows("samples.py", "fix.py")
    assert moves() is None
    as_on_windows("gain.txt")
    assert "gain.txt differs only in line endings" in moves("plan")
    project.write("gain.txt", "1\n")

    as_on_windows("t/3")
    project.write("u/new", "")
    (tmp_path / "outside/extra.txt").unlink()
    project.env["BEND"] = "other"
    said = moves()
    assert "t/ differs only in line endings; keep git from changing them with `-text` in .gitattributes" in said
    assert "u/ changed" in said
    assert ".../extra.txt is no longer read" in said
    assert "the edited graph changed; the code behind it reads $API_TOKEN, $BEND" in said
    assert ".../extra.txt is no longer read" in moves("plan")


BEFORE = {
    "format": 1,
    "name": "net",
    "recipe": {"build.workspace": "1GiB"},
    "inputs": {"best.pt": "a" * 64},
    "versions": {"trtflow": "0.1.0", "torch": "2.0"},
    "gpu": {"name": "Made-up GPU", "driver": "1"},
    "exporter": "dynamo",
    "variants": {
        "fp16": {
            "verdict": "passed",
            "backend": "rtx",
            "raised": [],
            "ranges_also_from": [],
            "kept": {},
            "graph": "b" * 64,
            "error": {"validate logits": 0.001},
            "speed": {
                "batch=1": {"gpu_ms": 1, "gpu_noise_ms": 0.01, "latency_ms": 2, "latency_noise_ms": 0.1, "p99_ms": 3}
            },
            "memory": {"engine": 1024},
        }
    },
}


def with_changes(*changes):
    lock = copy.deepcopy(BEFORE)
    for path, value in changes:
        *parents, last = path.replace("~", "variants/fp16/").split("/")
        place = lock
        for key in parents:
            place = place[key]
        place[last] = value
    return json.dumps(lock)


@pytest.mark.parametrize(
    ("path", "value", "threshold", "code"),
    [
        ("~speed/batch=1/latency_ms", 2.29, "max_slowdown", 0),
        ("~speed/batch=1/latency_ms", 2.31, "max_slowdown", 1),
        ("~speed/batch=1/gpu_ms", 1.08, "max_slowdown", 1),
        ("~speed/batch=1/gpu_ms", 0.5, "max_slowdown", 0),
        ("~speed/batch=1/gpu_ms", 9, "max_error_growth", 0),
        ("~speed", {}, "max_slowdown", 1),
        ("gpu/name", "Another", "max_slowdown", 1),
        ("~error/validate logits", 0.00104, "max_error_growth", 0),
        ("~error/validate logits", 0.00106, "max_error_growth", 1),
        ("~error", {"check logits": 0.001}, "max_error_growth", 1),
        ("~memory/engine", 1075, "max_memory_growth", 0),
        ("~memory/engine", 1076, "max_memory_growth", 1),
        ("~verdict", "failed", "max_memory_growth", 1),
    ],
)
def test_thresholds_allow_for_noise_and_never_pass_what_they_cannot_judge(project, path, value, threshold, code):
    a, b = project.write("a.lock", with_changes()), project.write("b.lock", with_changes((path, value)))
    assert trtflow.diff(a, b, **{threshold: 0.05}).exit_code == code
    assert trtflow.diff(a, b).exit_code == 0


def test_diff_fails_for_a_variant_that_is_gone_and_helps_with_a_wrong_folder(project):
    project.write("a.lock", with_changes(("variants/int8", BEFORE["variants"]["fp16"])))
    project.write("b.lock", with_changes())
    assert "lacks int8" in project.run("diff", "a.lock", "b.lock", "--max-memory-growth", "10%").expect(1).stdout
    project.write("out/before/fp16/manifest.json", "{}")
    project.run("diff", "out/before/fp16", "b.lock").expect(2, "one variant's folder", "result.json, out/before")
    project.run("diff", "out/befor", "out/before").expect(2, "did you mean out/before?")


def test_diff_reads_git_and_keeps_names_as_text(project):
    project.write("models/net.lock", with_changes())
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        subprocess.run(["git", *command.split()], cwd=project.folder, check=True, capture_output=True)
    changes = [("recipe/build.workspace", "2GiB"), ("versions/torch", "2.1"), ("gpu/driver", "2")]
    changes += [("~kept", {"float32": ["<b>|x"]}), ("~speed/batch=1/latency_ms", 3)]
    project.write("models/net.lock", with_changes(*changes))

    shown = project.run("diff", "HEAD", "models/net.lock", "--max-slowdown", "5%").expect(1).stdout
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert {"build.workspace 1GiB 2GiB", "torch 2.0 2.1", "driver 1 2"} <= set(lines)
    assert "fp16 batch=1 p50 2.00 ms 3.00 ms FAILED +50.0%, above the 5% allowed" in lines
    table = project.run("diff", "HEAD:models/net.lock", "models/net.lock", "--markdown").expect(0).stdout
    assert r"| **decisions** | fp16 nodes kept in float32 | 0 | 1 | +\<b\>\|x |" in table

    project.run("diff", "nowhere", "models/net.lock").expect(2, "no revision of models/net.lock")
    project.run("diff", "--", "--output=x", "models/net.lock").expect(2, "no revision")
    project.run("diff", "models", "models/net.lock").expect(2, "result.json")
    project.run("diff", "HEAD", "models/net.lock", "--max-slowdown", "0.05").expect(2, "such as 5%")
    project.write("models/net.lock", with_changes(("format", 2)))
    project.run("diff", "HEAD", "models/net.lock").expect(2, "upgrade")


def test_an_absolute_path_in_the_recipe_stays_out_of_the_lock(project, tmp_path):
    def use(folder, seed=0):
        onnx.save(graphs.classifier(seed), model := project.write(tmp_path / folder / "model.onnx", ""))
        recipe = graphs.CLASSIFIER_RECIPE.replace("model.onnx", str(model))
        project.recipe(f"{recipe}deps: {{files: {project.write('notes.txt', '')}}}")
        return str(model)

    def locked():
        return project.apply("--locked", "--until", "export")

    first = use("mine")
    project.run("lock", "recipe.yaml").expect(0)
    text = (project / "recipe.lock").read_text()
    assert str(tmp_path) not in text
    assert json.loads(text)["recipe"].items() >= {"model.path": ".../model.onnx", "deps.files": "notes.txt"}.items()
    use("yours")
    locked().expect(0)
    use("other", seed=5)
    locked().expect(1, ".../model.onnx changed")

    # As an older trtflow wrote it.
    use("mine")
    project.write("recipe.lock", text.replace('"model.path": ".../model.onnx"', f'"model.path": "{first}"'))
    locked().expect(0)
