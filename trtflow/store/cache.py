"""The cache as one run uses it. What a run has pinned, no other process prunes until it ends."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from trtflow.store.blobs import Blobs
from trtflow.store.files import digest_of_file
from trtflow.store.locks import held, remove_unless_held
from trtflow.store.records import Records

_PINS = "pins"


class Cache:
    def __init__(self, root: Path) -> None:
        self.root, self.blobs, self.records = root, Blobs(root), Records(root)
        self.lock = root / "lock"
        self.scratch = root / "scratch" / os.urandom(8).hex()
        """For this run alone, while it is `in_use`."""
        self._pinned, self._pinning = set[str](), threading.Lock()

    def exclusively(self) -> contextlib.AbstractContextManager[None]:
        """Held to pin and to prune, so that a blob is either pinned first or seen to be gone."""
        return held(self.lock)

    @contextlib.contextmanager
    def in_use(self) -> Iterator["Cache"]:
        with contextlib.ExitStack() as stack:
            with self.exclusively():
                self._live_runs()
                stack.callback(remove_unless_held, self.scratch.with_suffix(".lock"))
                stack.enter_context(held(self.scratch.with_suffix(".lock")))
                self.scratch.mkdir()
            stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            yield self

    def _live_runs(self) -> list[Path]:
        """Their scratch folders. Those of runs that were killed are swept away."""
        live = []
        for folder in {entry.with_suffix("") for entry in self.scratch.parent.glob("*")}:
            if remove_unless_held(folder.with_suffix(".lock")):
                shutil.rmtree(folder, ignore_errors=True)
            else:
                live.append(folder)
        return live

    def pinned_by_anyone(self) -> set[str]:
        """Call it `exclusively`."""
        names = set()
        for folder in self._live_runs():
            with contextlib.suppress(FileNotFoundError):
                names |= set((folder / _PINS).read_text().split())
        return names

    def pin(self, names: Iterable[str]) -> None:
        with self._pinning:
            if new := set(names) - self._pinned:
                with self.exclusively(), (self.scratch / _PINS).open("a") as pins:
                    pins.write("".join(f"\n{name}\n" for name in new))
                self._pinned |= new

    def keep(self, file: Path) -> Path:
        """Moves a finished file into the store."""
        name = digest_of_file(file) + file.suffix
        self.pin([name])
        return self.blobs.add(file, name)
