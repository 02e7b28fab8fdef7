"""Worker processes, as the command sees them. A crash in one is an error message."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from trtflow import errors
from trtflow.cores import usable_cores
from trtflow.errors import MachineError, StageError, TrtflowError
from trtflow.pipeline.replay import witness
from trtflow.signature import Json
from trtflow.stages.contract import Lane
from trtflow.store.location import REMOTE_VARIABLE

# Imports trtflow by its path, so another interpreter gets it without the packages that lie beside it.
_BOOTSTRAP = """
import sys
if sys.version_info < (3, 12): sys.exit("trtflow needs Python 3.12 or newer, and this is " + sys.version.split()[0])
from importlib.util import module_from_spec, spec_from_file_location
if sys.path[0] == "": del sys.path[0]
spec = spec_from_file_location("trtflow", sys.argv.pop())
spec.loader.exec_module(sys.modules.setdefault("trtflow", module_from_spec(spec)))
from trtflow.pipeline.serving import serve
serve(int(sys.argv.pop()))
"""
_FOR_WORK_ON_THE_CPU = {
    # Stages run side by side, so a thread that waits must not spin.
    "OMP_WAIT_POLICY": "PASSIVE",
    # A batch's tensors are allocated afresh for each layer. In small pages, that takes as long as the arithmetic.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
"""Not for the engine's worker, whose memory and times must be those of a user's process."""


class Worker:
    def __init__(self, python: str, environment: dict[str, str]) -> None:
        self._early_output = tempfile.TemporaryFile()  # noqa: SIM115
        # Nothing is ever written to it: the worker ends when it closes.
        lifeline, self._lifeline = (os.fdopen(end, mode) for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True))
        command = [
            python,
            "-u",
            "-c",
            _BOOTSTRAP,
            str(lifeline.fileno()),
            str(Path(__file__).parents[1] / "__init__.py"),
        ]
        pipe = subprocess.PIPE
        try:
            # In a session of its own, so that Ctrl-C reaches only the command, which then ends it in order.
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=self._early_output,
                env=environment,
                start_new_session=True,
                pass_fds=[lifeline.fileno()] if sys.platform == "linux" else [],
            )
        except OSError as error:
            self._early_output.close()
            self._lifeline.close()
            raise MachineError(f"cannot start {Path(python).name}: {error.strerror}", key="model.python") from error
        finally:
            lifeline.close()

    def send(self, request: Json) -> None:
        assert self._process.stdin
        # Nothing here sees what a worker looks at. A receipt accounts for the machine alone.
        if request != {"describe": "machine"}:
            witness.give_up()
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, progress: Callable[[str], None] = lambda text: None, keep: Callable[[Path], Path] = Path) -> Json:
        """Until its reply, a stage may report `progress`, and hand over files to `keep`."""
        assert self._process.stdout
        for line in self._process.stdout:
            if not (line.startswith(b'{"') and line.endswith(b"\n")):
                continue
            message = json.loads(line)
            if "reply" in message:
                return message["reply"]
            if error := message.get("error"):
                raise getattr(errors, error["kind"])(error["message"], key=error["key"])
            if "keep" in message:
                self.send({"kept": str(keep(Path(message["keep"])))})
            else:
                progress(message["progress"])
        raise self._explain_death()

    def _explain_death(self) -> TrtflowError:
        status = self._process.wait()
        if status < 0:
            name = signal.Signals(-status).name
            cause = ", most likely for lack of memory" if name == "SIGKILL" else ""
            return StageError(
                f"the worker crashed ({name}: {signal.strsignal(-status)}{cause}); finished stages are kept"
            )
        self._early_output.seek(0)
        said = self._early_output.read().decode(errors="replace").strip().splitlines()[-1:]
        return StageError(": ".join([f"the worker exited with status {status}", *said]))

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self._process.returncode is None and hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()

    def end(self) -> None:
        """Returns once its memory is free."""
        self.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(OSError), self._process, self._early_output, self._lifeline:
            pass


def _environment(device: int, inherited: Mapping[str, str]) -> dict[str, str]:
    """Workers see only the chosen GPU, as device 0. The fixed hash seed keeps exports reproducible."""
    # The remote cache's URL may hold a password, which must reach no log.
    environment = {name: value for name, value in inherited.items() if name != REMOTE_VARIABLE} | {
        "PYTHONHASHSEED": "0",
        "PYTHONIOENCODING": "utf-8",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        # By default both report on the user's models to their makers.
        "ORT_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    chosen = [str(device)] if visible is None else visible.split(",")[device : device + 1]
    return environment | {"CUDA_VISIBLE_DEVICES": "".join(chosen)}


class Workers:
    """Starts workers on demand and reuses them, so that imports and the loaded model are paid for once."""

    def __init__(self, device: int, environment: Mapping[str, str] = os.environ, *, reused: bool = True) -> None:
        self._are_reused = reused
        self.device, self.model_python = device, sys.executable
        self._environment = _environment(device, environment)
        # One model in memory, and one user of the GPU, at a time.
        limits: dict[Lane, int] = {"model": 1, "graph": max(1, usable_cores() // 4), "engine": 1}
        self._free = {lane: threading.Semaphore(limit) for lane, limit in limits.items()}
        self._idle: dict[Lane, list[Worker]] = {lane: [] for lane in limits}
        self._started: list[tuple[Lane, Worker]] = []
        self._lock = threading.Lock()
        self.stopped = False

    def _start(self, lane: Lane) -> Worker:
        if self.stopped:
            raise StageError("interrupted")
        defaults = {} if lane == "engine" else _FOR_WORK_ON_THE_CPU
        worker = Worker(self.model_python if lane == "model" else sys.executable, defaults | self._environment)
        self._started.append((lane, worker))
        return worker

    def prepare(self, lane: Lane, request: Json) -> None:
        """Gives a lane's first worker something to do ahead of need."""
        with self._lock:
            if all(lane != other for other, _ in self._started):
                self._idle[lane].append(self._start(lane))
                self._idle[lane][0].send(request)

    def describe(self) -> tuple[Json, dict[str, str]]:
        """The machine, which the engine's worker has been asked about, and the packages of `model.python`, if any."""
        with self.borrow("engine") as worker:
            machine = worker.receive()
        if self.device and not machine["gpu"]:
            raise MachineError(f"--device {self.device}: there is no such GPU; nvidia-smi lists them")
        if self.model_python == sys.executable:
            return machine, {}
        try:
            return machine, self.ask("model", {"describe": "packages"})
        except StageError as error:
            message = f"{self.model_python} is no Python that trtflow can use: {error}"
            raise MachineError(message, key="model.python") from error

    def ask(self, lane: Lane, request: Json) -> Json:
        with self.borrow(lane) as worker:
            worker.send(request)
            return worker.receive()

    def preload_what_follows(self) -> None:
        if self._are_reused:
            self.prepare("graph", {"preload": "trtflow.graph.cleaning"})

    @contextlib.contextmanager
    def borrow(self, lane: Lane, *, fresh: bool = False) -> Iterator[Worker]:
        with self._free[lane]:
            if fresh:
                self.retire(lane)
            with self._lock:
                worker = self._idle[lane].pop() if self._idle[lane] else self._start(lane)
            try:
                yield worker
            except BaseException:
                # After a failure, its CUDA context or model may be in any state.
                worker.kill()
                raise
            self._idle[lane].append(worker)
            if fresh:
                self.retire(lane)

    def retire(self, lane: Lane) -> None:
        """Frees the memory of a lane's idle workers."""
        with self._lock:
            while self._idle[lane]:
                self._idle[lane].pop().end()

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            for _, worker in self._started:
                worker.kill()

    def close(self) -> None:
        self.stop()
        for _, worker in self._started:
            worker.close()
