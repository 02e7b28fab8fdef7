"""A receipt holds a result and all that it depended on. While none of that has changed, it is the answer."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from trtflow.engine.identity import machine_identity
from trtflow.pipeline import publishing
from trtflow.pipeline.observer import Observer
from trtflow.pipeline.replay.blanks import filled_in
from trtflow.pipeline.replay.looks import still_hold
from trtflow.pipeline.result import Result, StageRun, Variant
from trtflow.signature import Json
from trtflow.store.files import digest_of_json, read_json, write_atomically, write_json
from trtflow.store.location import RECEIPTS, cache_root, remote_url
from trtflow.units import now
from trtflow.version import __version__

_USUAL_OPTIONS = {"recipe", "out", "set", "variant", "device", "until", "allow_unverified"}


def _circumstances(identity: Json) -> str:
    """All that a run goes by, other than files."""
    return digest_of_json([identity, dict(os.environ), sys.executable, sys.version, sys.path, __file__, __version__])


@contextlib.contextmanager
def _taking_a_turn(folder: Path) -> Iterator[None]:
    """Raises OSError rather than wait. It is the lock that filelock takes, which is slow to import."""
    import fcntl

    with open(folder / publishing.LOCK, "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Some versions of filelock remove the file as they release it.
        if not os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name)):
            raise BlockingIOError
        yield


def _replay(receipt: Json) -> Result | None:
    start, out = time.perf_counter(), receipt["out"] and Path(receipt["out"])
    with _taking_a_turn(out) if out else contextlib.nullcontext():
        if not still_hold(receipt["seen"]):
            return None
        for record in receipt["used"]:
            os.utime(record)
        result = Result(out=out, **{name: value for name, value in receipt["result"].items() if name != "format"})
        result.stages = [StageRun(**run) for run in receipt["result"]["stages"]]
        result.variants = [Variant(**variant) for variant in receipt["result"]["variants"]]
        result.finished, result.seconds = now(), round(time.perf_counter() - start, 2)
        for name, form in receipt["forms"].items():
            write_atomically(out / name, filled_in(form, result), out / publishing.UNFINISHED)
    return result


def _replayed(file: Path, circumstances: str) -> Result | None:
    # The full path waits for a lock, and explains what is wrong with a disk.
    with contextlib.suppress(OSError):
        if (receipt := read_json(file)) and receipt["circumstances"] == circumstances:
            return _replay(receipt)
    return None


def replayed_or(in_full: Callable[[], Result], options: Json, observer: Observer) -> Result:
    """`in_full` is `apply` with these options. Call it once in a process, before that has read any of its inputs."""
    is_usual = not remote_url(options["remote_cache"]) and {key for key in options if options[key]} <= _USUAL_OPTIONS
    try:
        identity = machine_identity() if is_usual else None
        file = cache_root() / RECEIPTS / digest_of_json([os.getcwd(), options])
    except OSError:
        identity = None
    if not identity:
        return in_full()
    if result := _replayed(file, circumstances := _circumstances(identity)):
        for run in result.stages:
            observer.finished(run)
        return result
    from trtflow.pipeline.replay.issuing import witnessed

    result, receipt = witnessed(in_full, options, identity)
    if receipt:
        with contextlib.suppress(OSError):
            write_json(file, receipt | {"circumstances": circumstances})
    return result
