"""The output folder. trtflow replaces only what it wrote there itself, which a ledger records."""

import contextlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from trtflow.errors import RecipeError, some_of
from trtflow.signature import Json
from trtflow.store.blobs import Blobs, digest_in_name
from trtflow.store.files import read_json, sealed, write_atomically
from trtflow.store.manifests import GRAPH, MANIFEST, PLAN

RESULT, REPORT, LOGS = "result.json", "report.html", "logs"
OWN_FOLDER = ".trtflow"
LOCK, UNFINISHED = f"{OWN_FOLDER}/lock", f"{OWN_FOLDER}/partial"


def encode(value: Json) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _folders_of(name: str) -> list[str]:
    """The innermost first."""
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]


class OutputFolder:
    """Use it only while holding its lock."""

    def __init__(self, path: Path, blobs: Blobs) -> None:
        self.path, self._blobs = path, blobs
        self._ledger = path / OWN_FOLDER / "written.json"
        self._written = set(read_json(self._ledger) or ())
        self._partial = path / UNFINISHED
        self._recover()

    def _recover(self) -> None:
        """From a run that was killed while it replaced a folder."""
        for replaced in (self.path / OWN_FOLDER).glob("*.old"):
            if not (folder := self.path / unquote(replaced.stem)).exists():
                replaced.rename(folder)
        for leftover in (*(self.path / OWN_FOLDER).glob("*.old"), *(self.path / OWN_FOLDER).glob("*.new")):
            shutil.rmtree(leftover)

    def refuse_to_overwrite_others(self, variants: list[str]) -> None:
        for variant in variants:
            # The user has cleared this folder, so whatever is in it now is theirs.
            if not any((self.path / variant / name).exists() for name in (PLAN, MANIFEST)):
                self._claim(set(), instead_of=self._own_files_in(variant))
        files = [f"{variant}/{file}" for variant in variants for file in (PLAN, GRAPH, MANIFEST)]
        self.refuse_foreign([RESULT, REPORT, *files], [LOGS])

    def refuse_foreign(self, files: Sequence[str], folders: Sequence[str] = ()) -> None:
        """Raises where something of the user's is in the place of these, or of the folders that they lie in."""
        foreign = [name for name in files if name not in self._written and (self.path / name).exists()]
        needed = dict.fromkeys([*(folder for name in files for folder in _folders_of(name)), *folders])
        foreign += [name for name in needed if (self.path / name).is_symlink() or (self.path / name).is_file()]
        if foreign:
            raise RecipeError(
                f"{self.path} holds {some_of(foreign)}, which trtflow did not write and will not replace. "
                "Move that away, or choose another folder with --out."
            )

    def _claim(self, names: set[str], *, instead_of: frozenset[str] | set[str] = frozenset()) -> None:
        written = (self._written - instead_of) | names
        if written != self._written:
            self._written = written
            write_atomically(self._ledger, sealed(sorted(written)), self._partial)

    def _own_files_in(self, folder: str) -> set[str]:
        return {name for name in self._written if name.startswith(f"{folder}/")}

    def own_folders_in(self, folder: str) -> set[str]:
        return {f"{folder}/{name.removeprefix(f'{folder}/').partition('/')[0]}" for name in self._own_files_in(folder)}

    def remove(self, folder: str) -> None:
        """Our files in that folder, and the folders that this leaves empty."""
        ours = self._own_files_in(folder)
        for name in ours:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                (self.path / name).unlink()
            for parent in _folders_of(name):
                with contextlib.suppress(OSError):
                    (self.path / parent).rmdir()
        self._claim(set(), instead_of=ours)

    def write(self, name: str, content: bytes) -> None:
        self._claim({name})
        write_atomically(self.path / name, content, self._partial)

    def mirror(self, folder: str, blobs: Mapping[str, str]) -> set[str]:
        """Makes these our only files in that folder. A file of the user's stays, and is not among those returned."""
        wanted = {f"{folder}/{name}": blob for name, blob in blobs.items()}
        names = {name for name in wanted if name in self._written or not (self.path / name).exists()}
        stale = self._own_files_in(folder) - names
        for name in stale:
            (self.path / name).unlink(missing_ok=True)
        self._claim(names, instead_of=stale)
        for name in names:
            if self._blobs.fingerprints.digest(self.path / name) != digest_in_name(wanted[name]):
                write_atomically(self.path / name, (self._blobs.folder / wanted[name]).read_bytes(), self._partial)
        if stale and not names:
            with contextlib.suppress(OSError):
                (self.path / folder).rmdir()
        return {name.rpartition("/")[2] for name in names}

    def engines(self) -> list[str]:
        """The variants' own, without their copies for Triton."""
        return sorted(name for name in self._written if name.partition("/")[2] == PLAN and (self.path / name).is_file())

    def _is_current(self, folder: Path, blobs: Mapping[str, str], texts: Mapping[str, bytes]) -> bool:
        if not all((folder / name).is_file() and (folder / name).read_bytes() == text for name, text in texts.items()):
            return False
        return all(
            self._blobs.fingerprints.digest(folder / name) == digest_in_name(blob) for name, blob in blobs.items()
        )

    def replace(self, place: str, blobs: Mapping[str, str], texts: Mapping[str, bytes]) -> None:
        """Replaces that folder whole, with copies: an edit there must never reach the cache."""
        folder = self.path / place
        staged, replaced = (self.path / OWN_FOLDER / f"{quote(place, safe='')}.{age}" for age in ("new", "old"))
        folder.parent.mkdir(exist_ok=True)
        if self._is_current(folder, blobs, texts):
            return
        ours, previous = {f"{place}/{name}" for name in (*blobs, *texts)}, self._own_files_in(place)
        if folder.exists():
            # The user's own files come along.
            paths = {self.path / name for name in ours | previous}
            shutil.copytree(
                folder,
                staged,
                symlinks=True,
                copy_function=_link_or_copy,
                ignore=lambda at, names: [name for name in names if Path(at, name) in paths],
            )
        for emptied in sorted({Path(staged, *name.split("/")[place.count("/") + 1 : -1]) for name in previous})[::-1]:
            with contextlib.suppress(OSError):
                emptied.rmdir()
        for name in (*blobs, *texts):
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
        for name, blob in blobs.items():
            shutil.copyfile(self._blobs.folder / blob, staged / name)
        for name, text in texts.items():
            (staged / name).write_bytes(text)
        self._claim(ours)
        if folder.exists():
            folder.rename(replaced)
        staged.rename(folder)
        shutil.rmtree(replaced, ignore_errors=True)
        self._claim(ours, instead_of=previous)
        for name, blob in blobs.items():
            self._blobs.fingerprints.remember(folder / name, digest_in_name(blob))
