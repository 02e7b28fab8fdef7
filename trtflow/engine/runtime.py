"""The one runtime, for validation, the benchmark and users."""

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trtflow.engine import backends, cuda, extensions
from trtflow.engine.host_memory import Block, Layout
from trtflow.engine.keeping_warm import Warmer
from trtflow.engine.lane import Call, Lane
from trtflow.engine.misfits import why_damaged
from trtflow.engine.plan import Arrays, Plan, TensorInfo, logger_for
from trtflow.engine.plan_header import read_plan_header
from trtflow.engine.requests import Request, request_for
from trtflow.engine.slots import CALLS_UNTIL_HOT
from trtflow.engine.waiting import POLICIES, Policy
from trtflow.errors import EngineError, InputError

_MOST_STREAMS = 16

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Borrowed:
    """A context without a CUDA graph, and the three parts of a call, each of which only enqueues."""

    plan: Plan
    context: Any
    stream: cuda.Stream
    upload: Callable[[], object]
    enqueue: Callable[[], None]
    download: Callable[[], object]


class Engine:
    """Runs a TensorRT plan on NumPy or device arrays, bound by name. Threads may share one.

    A shape that keeps coming gets a context and a CUDA graph of its own, up to `max_graphs` shapes.
    """

    def __init__(
        self,
        plan: _Path,
        *,
        device: int = 0,
        backend: str = "auto",
        plugins: Iterable[_Path] = (),
        weights: _Path | None = None,
        max_graphs: int = 16,
        streams: int = 1,
        split: Iterable[int] = (),
        wait: Policy = "auto",
        keep_warm: float | None = None,
        kernel_cache: bool = True,
        allow_host_code: bool = False,
    ) -> None:
        if not 1 <= streams <= _MOST_STREAMS:
            raise InputError(f"`streams` must be from 1 to {_MOST_STREAMS}, not {streams}")
        self._split = frozenset(split)
        if any(size < 2 or size % 2 for size in self._split):
            raise InputError(f"`split` takes even batch sizes, not {sorted(self._split)}")
        self._device, self._streams, self._turns = device, streams, itertools.count()
        self._warmer: Warmer | None = None
        self._lanes: list[Lane] = []
        self._pinned: list[Block] = []
        self.wait, self.keep_warm, self._last_call = wait, keep_warm, 0.0
        file = Path(plan)
        if not file.is_file() or not file.stat().st_size:
            raise InputError(f"there is no plan at {file}")
        header = read_plan_header(file)
        if damage := why_damaged(file, header):
            raise InputError(damage)
        self._cuda, resources = cuda.Context(device), contextlib.ExitStack()
        self._close = weakref.finalize(self, _release, self._cuda, self._lanes, self._pinned, resources)
        backend = backends.choose(
            header.backend if header and backend == "auto" else backend, backends.installed(), has_gpu=True
        )
        trt, logger = backends.load(backend), logger_for(backend)
        with self._cuda:
            extensions.load_plugins(trt, logger, plugins)
            self._plan = Plan(file, header, backend, device, allow_host_code=allow_host_code, keep_kernels=kernel_cache)
            resources.callback(self._plan.close)
            engine = self._plan.engine
            if weights or extensions.lacks_weights(trt, engine):
                extensions.refit(trt, logger, engine, Path(weights or file.with_suffix(".onnx")))
            # `map` and `split` overlap two lanes. A lane takes memory only once it is used.
            lanes = 2 * streams if self._split or streams == 1 else streams
            self._lanes += [Lane(self._plan, max_graphs) for _ in range(lanes)]

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        return dict(self._plan.inputs)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        return dict(self._plan.outputs)

    @property
    def wait(self) -> Policy:
        return self._wait

    @wait.setter
    def wait(self, policy: Policy) -> None:
        if policy not in POLICIES:
            raise InputError(f"`wait` must be auto, spin or block, not {policy!r}")
        self._wait = policy

    @property
    def keep_warm(self) -> float | None:
        """The idle seconds after which the last call's kernels run again."""
        return self._warmer.seconds if self._warmer else None

    @keep_warm.setter
    def keep_warm(self, seconds: float | None) -> None:
        if seconds is not None and (isinstance(seconds, bool) or not 0 < seconds < threading.TIMEOUT_MAX):
            raise InputError(f"`keep_warm` must be None or a number of seconds, such as 0.05, not {seconds}")
        if self._warmer:
            self._warmer.stop()
        self._warmer = None if seconds is None else Warmer(seconds, self._rerun_if_idle)

    def run(self, inputs: Arrays, *, profile: int | None = None, out: Arrays | None = None) -> dict[str, Any]:
        """Returns new arrays, which later calls leave alone, or for the names in `out` those device arrays, filled."""
        lane = self._free_lane()
        try:
            if self._split and profile is None and not out and (halves := self._halves(inputs)):
                first, second = (self._in_order(call, None) for call in self._run_halves(lane, halves))
                return {name: np.concatenate([first[name], second[name]]) for name in first}
            call = self._run_whole(lane, self._bound(lane, inputs, profile, out))
        finally:
            self._last_call = time.monotonic()
            lane.lock.release()
        return self._in_order(call, out)

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        return self.run(inputs)

    def map(self, batches: Iterable[Arrays], *, profile: int | None = None) -> Iterator[dict[str, NDArray[Any]]]:
        """Each batch's outputs, in order. The next batch is made and sent while the GPU works on earlier ones."""
        under_way: deque[tuple[Lane, Call]] = deque()
        turns = zip(itertools.cycle(self._lanes), batches)
        while True:
            try:
                if (turn := next(turns, None)) is None:
                    break
                with (lane := turn[0]).lock:
                    request = self._bound(lane, turn[1], profile)
                    with self._cuda:
                        under_way.append((lane, lane.start(request, self._wait, let_go=True)))
            except Exception:
                # The batches before a bad one have their results, as in a plain loop.
                yield from itertools.starmap(self._finished, under_way)
                raise
            if len(under_way) == len(self._lanes):
                yield self._finished(*under_way.popleft())
        yield from itertools.starmap(self._finished, under_way)

    def warm_up(self, inputs: Arrays, *, profile: int | None = None) -> bool:
        """Compiles and captures for these shapes now. Returns whether they have a CUDA graph."""
        halves = self._halves(inputs) if profile is None else []
        for lane in self._lanes[: self._streams]:
            with lane.lock:
                call = (
                    self._run_halves(lane, halves, CALLS_UNTIL_HOT)[0] if halves else self._warm(lane, inputs, profile)
                )
        return call.slot.graph is not None

    def splits(self, inputs: Arrays) -> bool:
        """Whether `run` takes these in two halves."""
        return bool(self._halves(inputs))

    def pinned_inputs(self, like: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Arrays of the same shapes and types, to fill and pass again and again. The GPU reads them directly."""
        layout = Layout({name: (array.shape, array.dtype) for name, array in like.items()})
        with self._lanes[0].lock, self._entered():
            block = next((block for block in self._pinned if not block.is_lent), None)
            if block is None:
                self._pinned.append(block := Block())
            block.reserve(layout.size)
            return layout.views(block.lend())

    def time_on_gpu(self, inputs: Arrays, runs: int) -> list[float]:
        """Seconds that each of `runs` runs takes on the GPU, without transfers."""
        with (lane := self._lanes[0]).lock:
            call = self._warm(lane, inputs, None)
            with self._cuda:
                return lane.stream.time(call.slot.enqueue, runs)

    def footprint(self) -> dict[str, Any]:
        """The bytes that trtflow has allocated so far. TensorRT allocates the weights itself."""
        with self._lanes[0].lock, self._entered():
            engine, slots = self._plan.engine, [slot for lane in self._lanes for slot in lane.slots]
            profiles = range(engine.num_optimization_profiles)
            return {
                "activations": sum(lane.slots.activations.size for lane in self._lanes),
                "activations_by_profile": list(map(engine.get_device_memory_size_for_profile_v2, profiles)),
                "io": sum(slot.input_memory.size + slot.output_memory.size for slot in slots),
                "pinned": sum(block.size for lane in self._lanes for block in lane.blocks)
                + sum(block.size for block in self._pinned),
            }

    @contextlib.contextmanager
    def borrowed(self, inputs: Arrays) -> Iterator[Borrowed]:
        """For looking into a run. The context has just run these NumPy arrays, and is thrown away afterwards."""
        with (lane := self._lanes[0]).lock:
            arrays, binding, _ = self._bound(lane, inputs, None)
            with self._cuda, contextlib.closing(lane.slots.new(binding)) as slot:
                lane.finish(self._wait)
                slot.bind(arrays, binding)
                lane.stage(slot, arrays)
                lane.upload_staged(slot)
                slot.enqueue()
                lane.stream.wait()
                try:
                    upload, download = partial(lane.upload_staged, slot), partial(lane.download, slot)
                    yield Borrowed(slot.plan, slot.context, lane.stream, upload, slot.enqueue, download)
                finally:
                    lane.stream.drain()

    def _free_lane(self) -> Lane:
        """With its lock held."""
        for lane in self._lanes[: self._streams]:
            if lane.lock.acquire(blocking=False):
                return lane
        lane = self._lanes[next(self._turns) % self._streams]
        lane.lock.acquire()
        return lane

    def _entered(self) -> cuda.Context:
        if not self._close.alive:
            raise EngineError("this engine has been closed")
        return self._cuda

    def _bound(self, lane: Lane, inputs: Arrays, profile: int | None, out: Arrays | None = None) -> Request:
        self._entered()
        return request_for(self._plan, inputs, profile, out or {}, self._device, lane.stream.address)

    def _halves(self, inputs: Arrays) -> list[Arrays]:
        """Empty unless this batch is to be split, and a profile takes its halves."""
        sizes = {len(array) if isinstance(array, np.ndarray) and array.ndim else 0 for array in inputs.values()}
        if len(sizes) != 1 or (size := sizes.pop()) not in self._split:
            return []
        halves: list[Arrays] = [
            {name: array[at : at + size // 2] for name, array in inputs.items()} for at in (0, size // 2)
        ]
        return halves if self._plan.takes(self._plan.extents(halves[0])) else []

    def _run_halves(self, lane: Lane, halves: list[Arrays], calls: int = 1) -> list[Call]:
        """The second half is copied beside the first, and crosses the bus while the GPU works on that."""
        partner = self._lanes[self._lanes.index(lane) + self._streams]
        with partner.lock:
            first, second = (self._bound(lane, half, None) for half in halves)
            with self._cuda:
                now = lane.prepare(first, self._wait, calls)
                ahead = partner.prepare(second, self._wait, calls, is_ahead=True)
                started = [lane.launch(now, self._wait), partner.launch(ahead, self._wait)]
                lane.finish(self._wait)
                partner.finish(self._wait)
        return started

    def _run_whole(self, lane: Lane, request: Request, calls: int = 1) -> Call:
        with self._cuda:
            call = lane.start(request, self._wait, calls=calls)
            lane.finish(self._wait)
        return call

    def _warm(self, lane: Lane, inputs: Arrays, profile: int | None) -> Call:
        return self._run_whole(lane, self._bound(lane, inputs, profile), CALLS_UNTIL_HOT)

    def _finished(self, lane: Lane, call: Call) -> dict[str, Any]:
        with lane.lock, self._entered():
            if call.outputs is None:
                lane.finish(self._wait)
        self._last_call = time.monotonic()
        return self._in_order(call, None)

    def _in_order(self, call: Call, out: Arrays | None) -> dict[str, Any]:
        outputs = {**(call.outputs or {}), **(out or {})}
        return {name: outputs[name] for name in self._plan.outputs}

    def _rerun_if_idle(self, seconds: float) -> None:
        if self._lanes and time.monotonic() - self._last_call >= seconds:
            with (lane := self._lanes[0]).lock, self._entered():
                lane.rerun()

    def close(self) -> None:
        """Frees the GPU's memory now, without waiting for garbage collection. Results stay valid."""
        self.keep_warm = None
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _release(device: cuda.Context, lanes: list[Lane], pinned: list[Block], resources: contextlib.ExitStack) -> None:
    with device, resources:
        for lane in lanes:
            with lane.lock:
                lane.close()
        for block in pinned:
            block.free()
    device.release()
