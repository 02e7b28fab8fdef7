"""To an FP16 engine, from an ONNX file and from PyTorch, beside the usual chain of tools; and a run with nothing to do.

    python benchmarks/pipeline.py WORK [MODEL ...]

The chain is polygraphy sanitize, ModelOpt AutoCast and polygraphy convert, so it needs nvidia-modelopt, and `dvc` on
the PATH. It always starts from a graph that is clean already, builds one profile only, and validates nothing.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np

from trtflow import load_recipe
from trtflow.signature import corners

POLYGRAPHY = Path(sys.executable).with_name("polygraphy")
# As text, so that its process imports only what it needs. It leaves folding and optimizing to the chain.
EXPORT = """
import json, sys
import numpy, torch, transformers

exporter, (hub, name, axes) = sys.argv[1], json.loads(sys.argv[2])
config = transformers.AutoConfig.from_pretrained(hub, local_files_only=True)
config.use_cache = False
model_class = getattr(transformers, name or config.architectures[0])
model = model_class.from_pretrained(hub, config=config, dtype=torch.float32, local_files_only=True)
axes = {name: {int(axis): size for axis, size in named.items()} for name, named in axes.items()}

class Flat(torch.nn.Module):
    def forward(self, *tensors):
        return self.model(**dict(zip(axes, tensors))).to_tuple()

flat, samples = Flat(), numpy.load("samples.npz")
flat.model = model
options = {
    "dynamo": dict(dynamo=True, dynamic_shapes=(tuple(axes.values()),), optimize=False, verbose=False),
    "TorchScript": dict(dynamo=False, dynamic_axes=axes, do_constant_folding=False),
}[exporter]
with torch.no_grad():
    example = tuple(torch.tensor(samples[name][:2]) for name in axes)
    torch.onnx.export(flat.eval(), example, "exported.onnx", input_names=list(axes), opset_version=20, **options)
"""


def chain_steps(folder):
    """By the file that each writes: the files that it reads, and its arguments."""
    samples, profile = np.load(folder / "samples.npz"), load_recipe(folder / "recipe.yaml").profiles[0]
    shapes = []
    for corner, sizes in zip(("min", "opt", "max"), corners(profile), strict=True):
        shapes.append(f"--trt-{corner}-shapes")
        for name, array in samples.items():
            shapes.append(f"{name}:{json.dumps([*sizes.values(), *array.shape[len(sizes) :]], separators=',:')}")
    sanitize = (POLYGRAPHY, "surgeon", "sanitize", "model.onnx", "--fold-constants", "-o", "folded.onnx")
    convert = (POLYGRAPHY, "convert", "autocast.onnx", "--convert-to", "trt", "--strongly-typed", "-o", "chain.plan")
    return {
        "folded.onnx": (["model.onnx"], sanitize),
        "autocast.onnx": (["folded.onnx", "samples.npz"], (*harness.AUTOCAST, "--onnx_path", "folded.onnx")),
        "chain.plan": (["autocast.onnx"], (*convert, *shapes)),
    }


def record_in_dvc(folder, steps):
    """The chain has run there already."""
    stages = {
        Path(output).stem: {"cmd": shlex.join(map(str, (sys.executable, *arguments))), "deps": inputs, "outs": [output]}
        for output, (inputs, arguments) in steps.items()
    }
    (folder / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    # `status --quiet` fails if `repro` would have anything to do.
    for command in ("init --no-scm", "config core.check_update false", "commit --force", "status --quiet"):
        subprocess.run(["dvc", *command.split()], cwd=folder, stdout=subprocess.DEVNULL, check=True)


def export_seconds(recipe, folder):
    """By exporter: PyTorch's default one, and the deprecated one, which is faster."""
    settings, seconds = load_recipe(recipe).settings, {}
    model = settings.model.model_dump(by_alias=True)
    axes = {
        name: {axis: size for axis, size in enumerate(tensor.shape) if isinstance(size, str)}
        for name, tensor in settings.inputs.items()
    }
    described = json.dumps([model["hub"], model["class"], axes])
    for exporter in ("dynamo", "TorchScript"):
        try:
            seconds[exporter] = harness.run_python(folder, "-c", EXPORT, exporter, described).seconds
        except RuntimeError as error:
            print(f"{exporter} cannot export {recipe.stem}: {str(error).splitlines()[-1]}", file=sys.stderr)
    return seconds


def measure(recipe, folder, scratch):
    # DVC looks through its whole folder on every run, so that holds only the chain's files.
    (theirs := scratch / "chain").mkdir()
    for name in ("model.onnx", "samples.npz"):
        shutil.copy(folder / name, theirs)
    steps = chain_steps(folder)
    costs = [harness.run_python(theirs, *step, POLYGRAPHY_USE_TENSORRT_RTX="1") for _, step in steps.values()]
    chain, chain_gb = sum(cost.seconds for cost in costs), max(cost.resident_gb for cost in costs)
    built = harness.apply(folder, "--until", "build", TRTFLOW_CACHE=str(scratch / "from-onnx"))

    publish, cache = ("--allow-unverified", "--out", scratch / "out"), str(scratch / "from-pytorch")
    whole = harness.apply(folder, *publish, recipe=recipe, TRTFLOW_CACHE=cache).seconds
    record_in_dvc(theirs, steps)
    apply_again = (sys.executable, *harness.APPLY, recipe, *publish)
    dvc, again = harness.median_seconds(theirs, ("dvc", "repro"), apply_again, TRTFLOW_CACHE=cache)
    return [
        ("ONNX to engine, s", "the chain", chain, built.seconds),
        ("ONNX to engine, peak GB", "the chain", chain_gb, built.resident_gb),
        *(
            ("PyTorch to checked engine, s", f"{exporter} export ({export:.3g} s) and the chain", export + chain, whole)
            for exporter, export in export_seconds(recipe, theirs).items()
        ),
        ("nothing changed, s", "dvc repro", dvc, again),
    ]


def main(work, names):
    if not shutil.which("dvc"):
        sys.exit("dvc is not on the PATH")
    os.environ["DVC_NO_ANALYTICS"] = "1"
    harness.compile_trtflow()
    harness.heading("model", "measure", "peer", "the peer's", "trtflow's", "ratio")
    for name in names:
        harness.prepare(recipe := harness.RECIPES / f"{name}.yaml", folder := work / name)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            os.environ["DVC_SITE_CACHE_DIR"] = str(Path(scratch, "dvc"))
            for label, peer, theirs, ours in measure(recipe, folder, Path(scratch)):
                harness.row(name, label, peer, f"{theirs:.3g}", f"{ours:.3g}", f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or ("minilm", "resnet-50", "bert-base"))
