"""What decides which GPU and driver a process gets, read from Linux without starting CUDA, which can take seconds."""

import glob
import os
import re
import sys
from pathlib import Path

from trtflow.signature import Json
from trtflow.store.files import stamp_of

_DRIVER = "/proc/driver/nvidia"
_BOOT = "/proc/sys/kernel/random/boot_id"
_DEVICES = ("nvidia", "nvgpu", "nvmap", "nvhost", "dxg")
"""How their names in /dev begin, on Jetson and WSL too."""
_LASTING_FACTS = re.compile(r"(?m)^(?:Model|GPU UUID|Device Minor|GPU Excluded):.*")


def _text(path: str) -> str:
    try:
        return Path(path).read_text("utf-8", "replace")
    except OSError:
        return ""


def machine_identity() -> Json:
    """None where the system does not tell. The environment has a say too, and is left to the caller."""
    if sys.platform != "linux" or not (boot := _text(_BOOT)):
        return None
    devices = [f"/dev/{name}" for name in sorted(os.listdir("/dev")) if name.startswith(_DEVICES)]
    libraries = ["/etc/ld.so.cache", *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    return {
        "boot": boot,
        "rights": [os.geteuid(), os.getegid(), os.getgroups(), _text("/proc/self/cgroup")],
        "devices": {path: os.access(path, os.R_OK | os.W_OK) for path in devices},
        "driver": _text(f"{_DRIVER}/version"),
        "gpus": {path: _LASTING_FACTS.findall(_text(path)) for path in glob.glob(f"{_DRIVER}/gpus/*/information")},
        "partitions": sorted(glob.glob(f"{_DRIVER}/capabilities/*/mig/*")),
        "libraries": list(map(stamp_of, libraries)),
    }


def accounts_for(identity: Json, gpu: Json) -> bool:
    """Whether CUDA will go on finding that GPU, or none, for as long as the identity stays the same."""
    if gpu:
        # A partition can be made again in another size, under the same number.
        return bool(identity["driver"] and identity["gpus"]) and "MIG" not in gpu["name"]
    # A GPU that is there and did not answer may do so next time.
    return os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not (identity["driver"] or identity["devices"])
