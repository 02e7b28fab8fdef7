"""What the user's code depends on without plainly reading it, and what holds on another machine."""

import json
import os
import shutil

import numpy as np
from safetensors.numpy import save_file

from tests import graphs


def reasons(project):
    stages = project.run("plan", "recipe.yaml", "--json", "--until", "reference").expect(0).result["stages"]
    return {run["stage"]: run["reason"] for run in stages if run["status"] != "cached"}


def run_with_samples(project, code):
    graphs.add_classifier(project)
    project.recipe(graphs.CLASSIFIER_RECIPE + "data: samples.py:make")
    file = project.write("samples.py", code)
    file.write_text(file.read_text() + "\ndef make():\n    import numpy\n    yield {'x': numpy.ones((4, 32))}\n")
    project.apply("--until", "reference").expect(0)


def test_shadowing_modules_and_indirect_reads_count(project):
    files = ["layers.py", "lib/gain.py", "a/deep/empty", "b/deep/empty", "a/cfg.txt", "b/cfg.txt", "notes.txt"]
    for name in (*files, "ck/old", "ck/new", "runs/one", "sized", "probed"):
        project.write(name, f"# {name}")
    (project / "cur").symlink_to("a/deep")
    project.env |= {"OLDPWD": "/one", "SHLVL": "1", "PWD": "/one"}
    run_with_samples(
        project,
        """
        import glob, os, pathlib, sys, onnx, warnings
        sys.path.append("lib")
        import gain, layers
        warnings.warn("this looks at the time of its source")
        glob.glob("override.txt"), open("cur/../cfg.txt").read(), open("notes.txt", "a+").close()
        max(glob.glob("ck/*"), key=os.path.getmtime), [entry.stat().st_mtime for entry in os.scandir("runs")]
        pathlib.Path("sized").stat().st_size, os.path.isfile("probed"), pathlib.Path(__file__).resolve()
        dict(os.environ), os.environ.copy(), os.getenv("LANG")
        """,
    )
    project.folder = shutil.copytree(project.folder, project.folder.parent / "far/clone", symlinks=True)
    for name in (*files, "samples.py", "sized", "probed"):
        os.utime(project / name, (1, 1))
    project.env |= {"OLDPWD": "/two", "SHLVL": "2", "PWD": "/two", "SSH_TTY": "new", "PYTHONSAFEPATH": "1"}
    assert reasons(project) == {}

    # A reason names three things at most, and in this order.
    project.env |= {"APP_NEW": "1", "LANG": "another"}
    assert reasons(project) == {"reference": "LANG, the list of environment variables changed"}
    for name in ("ck/old", "runs/one"):
        os.utime(project / name, (1, 1))
    project.write("sized", "")
    assert reasons(project)["reference"].startswith("old, one, sized and 2 more")
    for name in ("layers/__init__.py", "gain.py", "onnx.py", "override.txt"):
        project.write(name, "")
    assert reasons(project)["reference"].startswith("old, one, gain.py and 6 more")
    (project / "cur").unlink()
    (project / "cur").symlink_to("b/deep")
    project.write("notes.txt", "")
    assert reasons(project)["reference"].startswith("cfg.txt, notes.txt, old and 8 more")


def test_a_folders_time_counts_for_a_replay_where_the_code_reads_it(project):
    project.write("runs/one", "")
    run_with_samples(project, "import os\nos.path.getmtime('runs')")
    project.until_replayed("--until", "reference")
    os.utime(project / "runs", (1, 1))
    assert project.apply("--until", "reference").reason("reference") == "runs changed"


def test_another_home_serves_if_it_holds_the_same(project, tmp_path):
    """Keras's settings count by what they say, and a hub model on a branch needs its snapshot."""
    model, commit = ".cache/huggingface/hub/models--made--up", "c0ffee" + "0" * 34
    names = [".cache/weights", f"{model}/refs/main", f"{model}/snapshots/{commit}/config.json"]
    files = [str(project.write(tmp_path / "first" / name, commit)) for name in names]
    project.env = {name: value for name, value in project.env.items() if not name.startswith(("HF_", "XDG_", "KERAS_"))}
    project.env |= {"KERAS_BACKEND": "torch", "HOME": str(tmp_path / "first")}
    run_with_samples(project, f"import keras\nfor file in {files}: open(file).read()")
    project.env["HOME"] = str(home := (tmp_path / "first").rename(tmp_path / "second"))
    shutil.rmtree(home / ".keras")
    assert reasons(project) == {}
    project.write(home / ".keras/keras.json", '{"floatx": "float16"}')
    shutil.rmtree(home / model)
    assert reasons(project) == {"reference": "main, config.json, keras.json changed"}


def test_a_pinned_hub_model_holds_without_its_snapshot(project, tmp_path):
    commit = "c0ffee" + "0" * 34
    home = tmp_path / "first/hub/models--made--up"
    config = {"model_type": "bert", "vocab_size": 4, "hidden_size": 4, "num_hidden_layers": 0}
    config |= {"num_attention_heads": 1, "max_position_embeddings": 4, "type_vocab_size": 1}
    snapshot = project.write(home / "snapshots" / commit / "config.json", json.dumps(config)).parent
    shapes = {f"embeddings.{name}_embeddings.weight": (4, 4) for name in ("word", "position")}
    shapes |= {"embeddings.token_type_embeddings.weight": (1, 4), "pooler.dense.weight": (4, 4)}
    shapes |= dict.fromkeys(["embeddings.LayerNorm.weight", "embeddings.LayerNorm.bias", "pooler.dense.bias"], (4,))
    save_file({name: np.ones(shape, "f") for name, shape in shapes.items()}, snapshot / "model.safetensors")
    project.recipe(f"""
        model: {{hub: made/up, revision: {commit}}}
        export: {{exporter: torchscript}}
        build: {{profiles: [{{batch: 2, sequence: 2}}]}}
    """)
    project.env.pop("HF_HUB_CACHE", None)
    project.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "first")}
    project.apply("--until", "reference").expect(0)

    (tmp_path / "first").rename(tmp_path / "second")
    project.env["HF_HOME"] = str(tmp_path / "empty")
    assert reasons(project) == {}
    project.env["HF_HOME"] = str(tmp_path / "second")
    project.write(tmp_path / "second" / snapshot.relative_to(tmp_path / "first") / "config.json", "{}")
    assert reasons(project)["export"] == "config.json changed"


def test_a_listed_link_counts_when_its_target_comes(project):
    (project / "listed").mkdir()
    (project / "listed/link").symlink_to("../later")
    run_with_samples(project, "import os\n[entry.is_file() for entry in os.scandir('listed')]")
    project.write("later", "")
    assert list(reasons(project)) == ["reference"]
