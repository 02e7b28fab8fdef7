"""The trtexec command that stands for a build."""

import random
import shlex

import onnx
import pytest

from tests.test_trtexec import converted
from trtflow.recipe.sections.build import Build
from trtflow.signature import Signature, Tensor
from trtflow.stages.build import builder_settings
from trtflow.trtexec.command import trtexec_command

START = ["trtexec", "--onnx=model.onnx", "--saveEngine=trtexec.plan", "--stronglyTyped"]
DEFAULTS = Build().model_dump(exclude=set(Build.FOR_THE_GRAPH)) | {"precision": "fp16"}
NAMES = ["x", "input:0", "495", "no", "null", "a b", 'say "hi"', "$HOME", "x[0]", "größe", "a=b", "#1", "a;b"]


def random_command(rng, folder):
    """Saves a model too. The flags are as the writer spells them, in any order that means the same."""
    ranks = {name: rng.randint(1, 4) for name in rng.sample(NAMES, rng.randint(1, 3))}
    declared = {
        name: [rng.choice(["n", "steps", None]), *(rng.choice(["n", "size1", None, 3]) for _ in range(rank - 1))]
        for name, rank in ranks.items()
    }
    values = [onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in declared.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", values, values)), folder / "model.onnx")
    count, groups = rng.randint(1, 3), []
    for index in range(count):
        ranges = [sorted(rng.sample(range(1, 9), 3)) for _ in range(2)]
        axes = {name: [[3] * 3 if s == 3 else rng.choice(ranges) for s in shape] for name, shape in declared.items()}
        groups.append([f"--profile={index}"] * (count > 1))
        for corner, flag in enumerate(("min", "opt", "max")):
            shapes = (f"{name}:{'x'.join(str(axis[corner]) for axis in axes[name])}" for name in axes)
            groups[-1].append(f"--{flag}Shapes={','.join(shapes)}")
    (folder / "my op.so").touch()
    options = [
        "--noTF32",
        f"--memPoolSize=workspace:{rng.choice([0, 1, 1536, 4096, '1000001B'])}",
        f"--builderOptimizationLevel={rng.randint(0, 5)}",
        f"--maxAuxStreams={rng.randint(0, 3)}",
        "--allowWeightStreaming",
        "--refit",
        rng.choice(["--versionCompatible", "--runtimePlatform=WindowsAMD64"]),
        "--stripWeights",
        "--sparsity=enable",
        "--tacticSources=" + rng.choice(["-JIT_CONVOLUTIONS", "-EDGE_MASK_CONVOLUTIONS,-JIT_CONVOLUTIONS"]),
        "--staticPlugins=./my op.so",
    ]
    chosen = [[option] for option in options if rng.random() < 0.5]
    in_order = [word for group in groups for word in group]
    mixed = [word for group in rng.sample(groups + chosen, len(groups + chosen)) for word in group]
    return shlex.join(START + mixed), in_order, {option for (option,) in chosen}


@pytest.mark.parametrize("seed", range(60))
def test_a_command_comes_back_from_its_recipe(project, seed):
    command, shape_flags, options = random_command(random.Random(seed), project.folder)
    recipe = converted(project, command)
    machine = {"gpu": None, "backends": {"rtx": "1.6"}, "platform": "linux-x86_64"}
    build = builder_settings(recipe, recipe.settings.build.precision[0], machine)["build"]
    inputs = tuple(Tensor(name, tuple(tensor.shape), "float32") for name, tensor in recipe.settings.inputs.items())
    words = shlex.split(trtexec_command(build, Signature(inputs), recipe.profiles))
    assert [word for word in words if word not in options] == START + shape_flags
    assert options <= set(words)


def test_static_inputs_get_no_shapes_and_shape_tensors_get_their_values():
    image, size = Tensor("image", (1, 3), "float32"), Tensor("size", (2,), "int64", values=(4, "w"))
    assert shlex.split(trtexec_command(DEFAULTS, Signature((image,)), [{}])) == START
    build = DEFAULTS | {"tactic_sources": ["cudnn", "jit_convolutions"], "plugins": ["/home/me/op.so"]}
    assert shlex.split(trtexec_command(build, Signature((image, size)), [{"w": (1, 2, 3)}]))[len(START) :] == [
        *("--minShapes=size:4x1", "--optShapes=size:4x2", "--maxShapes=size:4x3"),
        *("--tacticSources=-EDGE_MASK_CONVOLUTIONS,+CUDNN", "--staticPlugins=./op.so"),
    ]


@pytest.mark.parametrize("tensor", [Tensor("a,b", ("n",), "float32"), Tensor("k", (1,), "int64", range=(1, 9))])
def test_no_command_is_better_than_a_wrong_one(tensor):
    assert trtexec_command(DEFAULTS, Signature((tensor,)), [{"n": (1, 2, 3)}], ["k"]) is None


def test_an_id_with_a_range_is_no_shape_tensor():
    speaker = Tensor("speaker", (1,), "int64", range=(0, 9))
    assert shlex.split(trtexec_command(DEFAULTS, Signature((speaker,)), [{}])) == START


def test_a_hardware_compatibility_level_is_given():
    build = DEFAULTS | {"targets": {"compatibility": "ampere_plus", "compute_capabilities": []}}
    assert trtexec_command(build, Signature(()), [{}]).endswith(" --hardwareCompatibilityLevel=ampere+")


def test_the_command_reads_every_builder_option():
    """A new key of `build` needs a flag in trtexec/command.py, or a place below."""
    read = set()

    class Watched(dict):
        def __getitem__(self, key):
            read.add(key)
            return super().__getitem__(key)

    trtexec_command(Watched(DEFAULTS), Signature(()), [{}])
    assert DEFAULTS.keys() - read == {"backend", "profiles", "timing_cache"}
