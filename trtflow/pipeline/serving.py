"""The inside of a worker: reads requests as JSON lines, runs stages, and answers.

It needs only the standard library and what its stages import, so that it can run in a training environment.
"""

import contextlib
import faulthandler
import gc
import json
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from trtflow.errors import FULL_DISK, MachineError, StageError, TrtflowError, is_full_disk, summary_of
from trtflow.packages import installed_versions, missing_package
from trtflow.signature import Json
from trtflow.stages.contract import Job
from trtflow.usercode import watching

Send = Callable[[Json], None]


def _run_stage(request: Json, send: Send, answers: "queue.SimpleQueue[Json]") -> Json:
    def keep(file: Path) -> Path:
        send({"keep": str(file)})
        return Path(answers.get()["kept"])

    cache = Path(request["cache"])
    os.chdir(request["folder"])
    (cache / "memory").mkdir(exist_ok=True)
    job = Job(
        settings=request["settings"],
        inputs={name: list(map(Path, files)) for name, files in request["inputs"].items()},
        scratch=Path(request["scratch"]),
        keep=keep,
        progress=lambda text: send({"progress": text}),
        memory=cache / "memory",
    )
    with watching.watching(cache, job.scratch, request["watch"]) if request["watch"] else contextlib.nullcontext():
        outcome = import_module(request["stage"]).run(job)
    artifacts = {name: [path.name for path in paths] for name, paths in outcome.artifacts.items()}
    return {"facts": outcome.facts, "artifacts": artifacts, "read": request["watch"] and watching.seen()}


def _describe(request: Json) -> Json:
    if request["describe"] == "packages":
        return installed_versions()
    if request["describe"] == "model":
        from trtflow.frameworks.describing import describe_model

        return describe_model(request["model"])
    from trtflow.engine.machine import describe_machine

    return describe_machine()


def _explained(error: BaseException) -> TrtflowError:
    if isinstance(error, TrtflowError):
        return error
    if isinstance(error, ModuleNotFoundError) and error.name:
        return missing_package(error.name.partition(".")[0])
    if isinstance(error, ImportError):
        return MachineError(summary_of(error))
    if is_full_disk(error):
        return MachineError(FULL_DISK)
    if isinstance(error, MemoryError):
        return MachineError("out of memory; lower the profiles' max sizes, or use a machine with more")
    return StageError(summary_of(error))


def _log_to(path: str) -> None:
    """At the level of file descriptors, which also catches what native libraries print."""
    with open(path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _listen(requests: IO[bytes], pending: "queue.SimpleQueue[Json]") -> None:
    for line in requests:
        pending.put(json.loads(line))
    # The command has gone, even if by kill -9.
    os._exit(0)


def _end_with_the_command(lifeline: int) -> None:
    """The kernel then also ends a worker that is deep in native code, and the processes that it has started."""
    if sys.platform == "linux":
        import fcntl

        os.set_inheritable(lifeline, False)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve(lifeline: int) -> None:
    _end_with_the_command(lifeline)
    # At the default of 700 objects, the collector takes up much of importing a framework.
    gc.set_threshold(50_000, 2, 2)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    pending: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, pending), daemon=True).start()
    sending = threading.Lock()

    def send(message: Json) -> None:
        with sending:
            print(json.dumps(message), file=replies, flush=True)

    while True:
        request = pending.get()
        if "preload" in request:
            # The stage that needs it says what is wrong.
            with contextlib.suppress(Exception):
                import_module(request["preload"])
            continue
        try:
            if "log" in request:
                _log_to(request["log"])
            send({"reply": _run_stage(request, send, pending) if "stage" in request else _describe(request)})
        except (Exception, SystemExit) as raised:
            with contextlib.suppress(OSError):
                traceback.print_exc()
            error = _explained(raised)
            send({"error": {"kind": type(error).__name__, "message": str(error), "key": error.key}})
