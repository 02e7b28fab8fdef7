"""Where huggingface_hub keeps its models, worked out without it, since it takes too long to import."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

_PINNED = re.compile(r"(?:^|[/\\])models--([^/\\]+)[/\\]refs[/\\]([0-9a-f]{40})$")
_SNAPSHOTS = "snapshots"


def hub_cache() -> str:
    get = os.environ.get
    home = get("HF_HOME") or os.path.join(get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    folder = get("HF_HUB_CACHE") or get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return os.path.abspath(os.path.expandvars(os.path.expanduser(folder)))


def is_in_a_snapshot(name: str) -> bool:
    return f"/{_SNAPSHOTS}/" in name


@dataclass(frozen=True)
class HubModel:
    cache: str
    id: str
    revision: str | None

    @classmethod
    def pinned_by(cls, pointer: str, cache: str) -> "HubModel | None":
        """In this cache, the model of any cache's `pointer`, if its revision is a commit."""
        match = _PINNED.search(pointer)
        return cls(cache, match[1].replace("--", "/"), match[2]) if match else None

    @property
    def _home(self) -> Path:
        return Path(self.cache, f"models--{self.id.replace('/', '--')}")

    @property
    def pointer(self) -> Path:
        """The file that names the commit of a branch or tag. A commit has none."""
        return self._home / "refs" / (self.revision or "main")

    @property
    def commit(self) -> str:
        return self.pointer.read_text("utf-8").strip() if self.pointer.is_file() else self.pointer.name

    @property
    def snapshot(self) -> Path:
        return self._home / _SNAPSHOTS / self.commit

    @property
    def known_absences(self) -> Path:
        """The folder that marks the files which the hub does not have."""
        return self._home / ".no_exist" / self.commit
