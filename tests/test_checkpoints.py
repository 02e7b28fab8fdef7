"""Weights however they were saved, and files that would run code."""

import argparse
import json
import os
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from trtflow import RecipeError
from trtflow.frameworks.pytorch import archives
from trtflow.frameworks.pytorch.opening import prepared

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


def network(seed, classes=2):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, classes))


TRAINED, AVERAGED = network(1).state_dict(), network(2).state_dict()


def prefixed(prefix, state=TRAINED):
    return {prefix + key: tensor for key, tensor in state.items()}


def load(path, module=None, **settings):
    return prepared(module or network(0), {"weights": path, "weights_key": None, "trust": False} | settings)


def assert_holds(module, state, tolerance=0):
    torch.testing.assert_close(dict(module.state_dict()), dict(state), rtol=0, atol=tolerance)


@pytest.fixture
def saved(tmp_path):
    def save(content, **options):
        torch.save(content, tmp_path / "weights.any", **options)
        return tmp_path / "weights.any"

    return save


@pytest.mark.parametrize(
    "checkpoint",
    [
        TRAINED,
        prefixed("module."),
        prefixed("module._orig_mod."),
        {"epoch": 3, "model": TRAINED, "optimizer": {"state": {0: {"exp_avg": torch.ones(8, 4)}}}},
        {"state_dict": prefixed("net.") | {"loss.weight": torch.ones(2)}, "best": np.float64(0.9)},
        {"a": {"b": [TRAINED]}, "args": argparse.Namespace(rate=0.1), "history": np.ones(3)},
        {"model": TRAINED, "copy": TRAINED},
        {**TRAINED, "epoch": 3},
    ],
    ids=range(8),
)
def test_wrapped_weights_are_found(saved, checkpoint):
    assert_holds(load(saved(checkpoint)), TRAINED)


def test_old_style_and_half_precision(saved):
    half = {key: tensor.half() if tensor.is_floating_point() else tensor for key, tensor in TRAINED.items()}
    path = saved(half, _use_new_zipfile_serialization=False)
    if needs_trust := torch.__version__ >= "2.16":
        with pytest.raises(RecipeError, match=r"format of PyTorch 1\.5 and earlier.*trust: true"):
            load(path)
    assert_holds(load(path, network(0).half(), trust=needs_trust), TRAINED, 1e-3)


def test_weights_saved_on_a_gpu(saved, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        path = saved(TRAINED)
    assert b"cuda:3" in path.read_bytes()
    assert_holds(load(path), TRAINED)


def test_safetensors_whole_and_sharded(tmp_path):
    save_file(dict(TRAINED), tmp_path / "whole.bin")
    assert_holds(load(tmp_path / "whole.bin"), TRAINED)

    shard_of = {key: f"part-{key[0]}.safetensors" for key in TRAINED}
    for shard in set(shard_of.values()):
        save_file({key: TRAINED[key] for key in TRAINED if shard_of[key] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert_holds(load(tmp_path), TRAINED)

    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(RecipeError, match=r"part-1\.safetensors"):
        load(tmp_path)


class Tempered(nn.Linear):
    temperature = 1

    def get_extra_state(self):
        return {"temperature": self.temperature}

    def set_extra_state(self, state):
        self.temperature = state["temperature"]


def test_state_that_is_no_tensor_is_loaded_too(saved):
    trained = Tempered(2, 2)
    trained.temperature = 100
    assert load(saved({"model": trained.state_dict()}), Tempered(2, 2)).temperature == 100
    with pytest.raises(RecipeError, match="_extra_state"):
        load(saved(nn.Linear(2, 2).state_dict()), Tempered(2, 2))


def test_keys_that_a_modules_own_hooks_know(saved):
    old = nn.utils.weight_norm(nn.Linear(2, 2))
    new = load(saved(old.state_dict()), nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)))
    torch.testing.assert_close(new.weight, old.weight)


def test_tied_weights_may_be_stored_once(saved):
    tied = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    tied[1].weight = tied[0].weight
    assert load(saved({"0.weight": torch.ones(4, 4)}), tied)[1].weight.sum() == 16


@pytest.mark.parametrize(
    ("checkpoint", "key"),
    [
        ({"model": TRAINED, "ema": AVERAGED}, "ema"),
        ({"state_dict": prefixed("model.") | prefixed("model_ema.module.", AVERAGED)}, "state_dict.model_ema"),
        (prefixed("") | prefixed("ema.", AVERAGED), "ema"),
    ],
    ids=range(3),
)
def test_with_averaged_and_raw_weights_it_asks_which(saved, checkpoint, key):
    with pytest.raises(RecipeError, match=f"weights_key.*{key}"):
        load(saved(checkpoint))
    assert_holds(load(saved(checkpoint), weights_key=key), AVERAGED)


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({key: tensor for key, tensor in prefixed("module.").items() if "2.bias" not in key}, "missing .*: 2.bias"),
        (prefixed("") | {"3.weight": torch.ones(1)}, "not in the model: 3.weight"),
        (network(1, classes=5).state_dict(), r"2.weight \(\[5, 8\] in the checkpoint, \[2, 8\] in the model\)"),
        ({"other": torch.ones(1)}, "missing from the checkpoint: 0.weight"),
    ],
    ids=range(4),
)
def test_weights_that_do_not_fit_are_named(saved, checkpoint, message):
    with pytest.raises(RecipeError, match=message):
        load(saved(checkpoint))


def test_files_that_are_not_what_they_seem(saved):
    path = saved(TRAINED)
    for content, message in ((path.read_bytes()[:500], "cut short"), (b"version https://git-lfs", "git lfs pull")):
        path.write_bytes(content)
        with pytest.raises(RecipeError, match=message):
            load(path)


class LeavesAMark:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_code_runs_only_with_trust(saved, tmp_path):
    path = saved({"model": TRAINED, "extra": LeavesAMark(tmp_path / "mark")})
    with pytest.raises(RecipeError, match=r"mkdir.*trust: true"):
        load(path)
    assert not (tmp_path / "mark").exists()
    assert_holds(load(path, trust=True), TRAINED)
    assert (tmp_path / "mark").exists()


@pytest.mark.parametrize("entry", ["sample_inputs/model.pt", "expr_str", "target", "use_pickle"])
def test_an_exported_program_runs_no_embedded_code(saved, tmp_path, entry):
    mark, clean, changed = tmp_path / "mark", tmp_path / "clean.pt2", tmp_path / "changed.pt2"
    program = torch.export.export(network(1).eval(), (torch.ones(2, 4),), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(program, clean)
    assert archives.load_exported_program(clean, trust=False)[1][0].shape == ("?", 4)
    old, new = {
        "expr_str": (b"Symbol(", f"__import__('os').mkdir('{mark}') or Symbol(".encode()),
        "target": (b"torch.ops.aten.linear.default", b"torch.os.mkdir"),
        "use_pickle": (b'"use_pickle": false', b'"use_pickle": true'),
    }.get(entry, (b"", b""))
    with zipfile.ZipFile(clean) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            content = saved(LeavesAMark(mark)).read_bytes() if name.endswith(entry) else source.read(name)
            target.writestr(name, content.replace(old, new) if name.endswith(".json") else content)

    with pytest.raises(RecipeError, match="trust: true"):
        archives.load_exported_program(changed, trust=False)
    assert not mark.exists()


class WritesAFile(nn.Module):
    def forward(self, x):
        torch.save(x, "mark")
        return x


def test_torchscript_that_touches_files_needs_trust(tmp_path):
    torch.jit._script.script(WritesAFile()).save(tmp_path / "model.pt")
    with pytest.raises(RecipeError, match=r"`save`.*trust: true"):
        archives.load_torchscript(tmp_path / "model.pt", trust=False)
