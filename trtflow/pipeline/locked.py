"""Holding a run to its lock file."""

import functools
from collections.abc import Callable, Iterator, Mapping

from trtflow.errors import some_of
from trtflow.lockfile.content import kept_nodes
from trtflow.lockfile.files import lock_file_of
from trtflow.pipeline.dependencies import digest_of_variable, state_of
from trtflow.pipeline.executor import Executor
from trtflow.pipeline.places import Places
from trtflow.pipeline.provenance import GRAPHS
from trtflow.pipeline.result import Variant
from trtflow.pipeline.session import Session
from trtflow.store.files import digest_of_text, stamp_of

_LARGEST_TEXT = 64 * 1024**2
_MOST_LINES = 12


def _moves(before: Mapping[str, str], after: Mapping[str, str], absent: str) -> list[str]:
    keys = [key for key in sorted({*before, *after}) if before.get(key) != after.get(key)]
    return [f"{key} {before.get(key, absent)} -> {after.get(key, absent)}" for key in keys]


def _as_checked_out(line_ending: bytes, path: str) -> str | None:
    return digest_of_text(path, line_ending) if (stamp_of(path) or [0])[0] <= _LARGEST_TEXT else None


def _changed(name: str, locked: str, digest_by: Callable[[Callable[[str], str | None]], str | None]) -> str:
    if any(digest_by(functools.partial(_as_checked_out, ending)) == locked for ending in (b"\n", b"\r\n")):
        return f"{name} differs only in line endings; keep git from changing them with `-text` in .gitattributes"
    return f"{name} changed"


def _file_of(name: str, places: Places) -> str | None:
    """None where only a run can tell what the name stands for."""
    return None if name.endswith("/") or name in GRAPHS.values() else places.find(name)


def _moved_file(name: str, locked: str, path: str, found: object) -> list[str]:
    if found == locked:
        return []
    return [_changed(name, locked, lambda digest_of: digest_of(path)) if found else f"{name} is missing"]


def moved_beforehand(session: Session, executor: Executor) -> list[str]:
    """All that can be told without running a stage."""
    if not (lock := session.lock):
        return []
    installed, fingerprints = executor.provenance.installed, session.cache.blobs.fingerprints
    versions = {name: installed[name] for name in lock["versions"] if name in installed}
    # Older lock files hold absolute paths in full.
    same = dict(lock["recipe"].items() & session.recipe.spelled_out.items())
    moved = _moves(lock["recipe"], session.recipe.spelled_for_anywhere | same, "unset")
    moved += _moves(lock["versions"], versions, "not installed")
    for name, digest in lock["inputs"].items():
        if name[1:].isidentifier() and name.startswith("$"):
            moved += [f"{name} changed"] * (digest_of_variable(name[1:]) != digest)
        elif path := _file_of(name, executor.finder.places):
            moved += _moved_file(name, digest, path, state_of("file", path, fingerprints))
    return moved


def moved_in_the_run(session: Session, executor: Executor, variants: list[Variant]) -> Iterator[str]:
    locked, places, provenance = session.lock["inputs"], executor.finder.places, executor.provenance
    inputs = provenance.inputs
    # A part of the pipeline reads only a part of the files.
    is_whole = not session.until
    for name, digest in inputs.items():
        if name in GRAPHS.values():
            if digest != locked.get(name, digest):
                read = some_of([f"${name}" if name.isidentifier() else name for name in provenance.behind_graphs[name]])
                yield f"the {name.strip('<>')} changed; the code behind it reads {read}"
        elif name not in locked:
            yield from [f"{name} is new"] * is_whole
        elif digest != locked[name] and (is_whole or not name.endswith("/")):
            yield _changed(name, locked[name], functools.partial(provenance.if_files_had, name=name))
    if is_whole and all(variant.verdict != "failed" for variant in variants):
        unread = (name for name in locked if name not in inputs and name not in GRAPHS.values())
        yield from (f"{name} is no longer read" for name in unread if not _file_of(name, places))
    for variant in variants:
        if variant.precision and kept_nodes(variant.precision) != session.lock["variants"][variant.name]["kept"]:
            yield f"{variant.name} keeps other nodes in a higher precision"


def describe(session: Session, moved: list[str]) -> str:
    lines = moved[:_MOST_LINES] + [f"and {len(moved) - _MOST_LINES} more"] * (len(moved) > _MOST_LINES)
    head = f"{lock_file_of(session.recipe.path).name} no longer holds:"
    return "\n  ".join([head, *lines]) + "\nPut that back, or accept it with `trtflow lock`."


def fail_if_moved(session: Session, executor: Executor, variants: list[Variant], moved_beforehand: list[str]) -> None:
    if not session.lock or any(variant.verdict == "error" for variant in variants):
        return
    if moved := moved_beforehand or list(moved_in_the_run(session, executor, variants)):
        for variant in variants:
            variant.fail([describe(session, moved)])
