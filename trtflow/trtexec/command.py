"""The trtexec command that repeats a build from its published graph."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath

from trtflow.signature import Json, Profile, Signature, Tensor, corners
from trtflow.trtexec.builder import DEFAULT_TACTICS, NUMBERS, SWITCHES
from trtflow.trtexec.shapes import CORNERS, spelled

_LEVELS = {"ampere_plus": "ampere+", "same_compute_capability": "sameComputeCapability"}


def _extents(tensor: Tensor, profile: Profile) -> list[tuple[int, ...]]:
    return [tensor.values_at(sizes) if tensor.values else tensor.shape_at(sizes) for sizes in corners(profile)]


def _shape_flags(inputs: list[Tensor], profiles: Sequence[Profile]) -> Iterator[str]:
    for index, profile in enumerate(profiles if inputs else ()):
        if len(profiles) > 1:
            yield f"--profile={index}"
        for corner, flag in enumerate(CORNERS):
            yield f"{flag}=" + ",".join(f"{t.name}:{spelled(_extents(t, profile)[corner])}" for t in inputs)


def _builder_flags(build: Json) -> Iterator[str]:
    if (size := build["workspace"]) is not None:
        # A bare number is MiB to every trtexec.
        yield f"--memPoolSize=workspace:{f'{size}B' if size % 2**20 else size // 2**20}"
    yield from (f"{flag}={build[key]}" for key, (flag, _) in NUMBERS.items() if build[key] is not None)
    yield from (flags[0] for key, flags in SWITCHES.items() if build[key])
    if build["sparsity"]:
        yield "--sparsity=enable"
    if (sources := build["tactic_sources"]) is not None:
        changes = [f"-{source}" for source in DEFAULT_TACTICS if source not in sources]
        changes += [f"+{source}" for source in sources if source not in DEFAULT_TACTICS]
        yield from [f"--tacticSources={','.join(changes).upper()}"] if changes else []
    if build["targets"] and (level := build["targets"]["compatibility"]):
        yield f"--hardwareCompatibilityLevel={_LEVELS[level]}"
    if build["platform"]:
        yield "--runtimePlatform=WindowsAMD64"
        yield from ["--excludeLeanRuntime"] if build["version_compatible"] else []
    # A bundle records no path of the machine that built it.
    yield from (f"--staticPlugins=./{PurePath(library).name}" for library in build["plugins"])


def trtexec_command(
    build: Json, signature: Signature, profiles: Sequence[Profile], shape_tensors: Collection[str] = ()
) -> str | None:
    """For TensorRT 10.1 and later, quoted for a POSIX shell, to be run in the variant's folder.

    `build` is `builder_settings(...)["build"]`. None where the inputs' shapes cannot be put to trtexec for certain.
    """
    inputs = [tensor for tensor in signature.inputs if tensor.dimensions or tensor.values]
    has_unspellable_name = any(mark in tensor.name for tensor in inputs for mark in ",'")
    # trtexec would fix at 1 a shape tensor that has only a `range`.
    if has_unspellable_name or any(t.name in shape_tensors and not t.values for t in signature.inputs):
        return None
    # The graph holds the precision and the I/O types. Another name for the plan keeps the bundle intact.
    words = ["trtexec", "--onnx=model.onnx", "--saveEngine=trtexec.plan", "--stronglyTyped"]
    words += ["--noTF32"] if build["precision"] == "fp32" else []
    return shlex.join([*words, *_shape_flags(inputs, profiles), *_builder_flags(build)])
