"""Which Python packages are installed, found without importing them."""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from trtflow.errors import MachineError, summary_of

EXTRA_OF_MODULE = {
    "tensorrt": "tensorrt",
    "tensorrt_rtx": "rtx",
    "torch": "torch",
    "safetensors": "torch",
    "transformers": "hub",
    "keras": "keras",
    "tensorflow": "tensorflow",
    "tf_keras": "tensorflow",
    "tf2onnx": "tensorflow",
    "fsspec": "remote",
    "ray": "ray",
}


def install_command(module: str) -> str:
    name = {"onnx_ir": "onnx-ir", "PIL": "pillow", "cuda": "cuda-bindings"}.get(module, module)
    command = f"pip install {name.replace('_', '-')}"
    return f"{command}  (trtflow's `{EXTRA_OF_MODULE[module]}` extra)" if module in EXTRA_OF_MODULE else command


def missing_package(module: str) -> MachineError:
    return MachineError(f"{module} is not installed in {sys.executable}. Install it: {install_command(module)}")


def require(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise missing_package((error.name or module).partition(".")[0]) from error
    except (ImportError, OSError, AttributeError) as error:
        raise MachineError(
            f"{module} is installed but does not load ({summary_of(error)}). It may not go with the version of "
            f"another package, such as NumPy. Install it again: {install_command(module)}"
        ) from error


def _distributions() -> Iterator[tuple[str, str, Path]]:
    # Folder names hold name and version; importlib.metadata would take 0.2 s to read the same.
    for folder in sys.path:
        for entry in os.listdir(folder) if os.path.isdir(folder) else ():
            if match := re.fullmatch(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info", entry):
                yield match[1].lower().replace(".", "_"), match[2], Path(folder, entry)


def _digest_of_files(info: Path) -> str | None:
    """Only for a package that was copied from a folder or from git. An editable one's files are watched instead."""
    origin, record = info / "direct_url.json", info / "RECORD"
    if not (origin.exists() and record.exists()) or b'"editable"' in origin.read_bytes():
        return None
    # Scripts and metadata hold the place that it was installed from and to.
    lines = [line for line in record.read_bytes().splitlines() if not line.startswith((b"..", info.name.encode()))]
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def installed_versions() -> dict[str, str]:
    """A package from a folder or from git changes without a new version, so `NAME files` holds a hash of its files."""
    versions = {}
    for name, version, info in reversed(list(_distributions())):
        versions[name] = version
        if digest := _digest_of_files(info):
            versions[f"{name} files"] = digest
    return versions


@functools.cache
def _modules_of(info: Path) -> frozenset[str]:
    files = (info / "RECORD").read_text("utf-8") if (info / "RECORD").is_file() else ""
    return frozenset(re.findall(r"^(\w+)[/.]", files, re.MULTILINE))


def providers_of(modules: set[str]) -> list[str]:
    """The distributions behind these top-level modules."""
    return sorted({name for name, _, info in _distributions() if name in modules or modules & _modules_of(info)})
