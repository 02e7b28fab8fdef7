"""Why a plan does not suit a machine: built for this, running on that, do this. Only a load shows that it does suit."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from trtflow.engine import gpus
from trtflow.engine.backends import MODULES, TITLES, is_same_release
from trtflow.engine.plan_header import PlanHeader
from trtflow.engine.targets import why_unsupported
from trtflow.packages import install_command
from trtflow.signature import Json


def why_damaged(plan: Path, header: PlanHeader | None) -> str | None:
    if header and header.truncated:
        whole = f" of {header.expected_bytes:,}" if header.expected_bytes else ""
        return f"{plan.name} is cut short, at {header.bytes:,}{whole} bytes; copy it again"
    return None


def _describe_gpu(gpu: Json) -> str:
    return f"the {gpu['name']} (compute capability {gpu['compute_capability']})"


def _about_tensorrt(header: PlanHeader, manifest: Json, installed: Mapping[str, str]) -> Iterator[str]:
    title, module = TITLES[header.backend], MODULES[header.backend]
    built = f"It was built by {title} {header.version or 'of unknown version'}"
    if header.backend not in installed:
        yield f"{built}, which is not installed here: {install_command(module)}."
    elif header.version and not is_same_release(header.version, installed[header.backend]):
        here = installed[header.backend]
        if not (manifest.get("version_compatible") and gpus.numbers(here) >= gpus.numbers(header.version)):
            yield f"{built}, and this machine has {here}. Install the former, or build again with this one."


def about_the_gpu(header: PlanHeader, manifest: Json, gpu: Json) -> Iterator[str]:
    local = gpus.identify(gpu)
    listed = header.compute_capabilities if header.more_gpus is False else manifest.get("compute_capabilities")
    built_on, level = manifest.get("built_on"), manifest.get("compatibility")
    if why_unsupported(local):
        yield f"No current TensorRT supports {_describe_gpu(gpu)}. Run model.onnx with ONNX Runtime instead."
        return
    if listed:
        is_misfit, built_for = local.compute_capability not in listed, f"compute capability {', '.join(listed)}"
    elif header.backend == "rtx" or level == "ampere_plus":
        is_misfit, built_for = gpus.numbers(local.compute_capability) < (8, 0), "Ampere and newer"
    elif built_on:
        is_misfit, built_for = built_on["compute_capability"] != local.compute_capability, _describe_gpu(built_on)
    else:
        return
    if is_misfit:
        yield (
            f"It was built for {built_for}, and this is {_describe_gpu(gpu)}. "
            f"Add `{local.name if local.is_model else local.compute_capability}` to build.targets, or build here."
        )


def misfits(header: PlanHeader | None, manifest: Json, installed: Mapping[str, str], gpu: Json) -> list[str]:
    """`installed` has each backend's version. `manifest` may be empty, and `gpu` None."""
    if not header:
        return ["It does not begin as a plan of TensorRT-RTX or of TensorRT 8.6 and later does."]
    return [*_about_tensorrt(header, manifest, installed), *(about_the_gpu(header, manifest, gpu) if gpu else ())]
