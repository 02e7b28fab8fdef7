"""A stream with its contexts and pinned memory. It has one call under way at a time; an engine may have several."""

import threading
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtflow.engine import cuda
from trtflow.engine.device_arrays import DeviceArray
from trtflow.engine.host_memory import Block, Layout, WriteOnlyBlock
from trtflow.engine.plan import Arrays, Plan
from trtflow.engine.requests import Request
from trtflow.engine.slot import Slot
from trtflow.engine.slots import Slots
from trtflow.engine.uploading import DIRECT, LARGE, Staging, needs_staging
from trtflow.engine.waiting import Policy

_LENT_FROM = 2**16
"""Smaller results are copied, which is quicker than lending them."""
_MOST_LENT = 4


class Prepared(NamedTuple):
    request: Request
    slot: Slot
    turned_hot: bool


@dataclass(slots=True)
class Call:
    slot: Slot
    block: Block
    """Where its results arrive."""
    started: float
    inputs: Arrays | None
    """Kept alive, since the GPU may be reading them."""
    outputs: dict[str, Any] | None = None


def _room_in(block: Block, layout: Layout) -> dict[str, NDArray[Any]]:
    block.reserve(layout.size)
    return layout.views(block.bytes)


class Lane:
    """Its methods expect `lock` to be held, and the GPU's context to be current."""

    def __init__(self, plan: Plan, max_graphs: int) -> None:
        self.lock, self.stream = threading.Lock(), cuda.Stream()
        self.slots = Slots(plan, self.stream, max_graphs)
        self._staging, self._large_staging, self._results = Block(), WriteOnlyBlock(), Block()
        self._lendable = [Block(is_private=True) for _ in range(_MOST_LENT)]
        self._large: dict[str, Staging] = {}
        self._under_way: Call | None = None
        self.last: Slot | None = None

    def start(self, request: Request, policy: Policy, *, calls: int = 1, let_go: bool = False) -> Call:
        """With `let_go` it returns only once the caller may change the inputs."""
        return self.launch(self.prepare(request, policy, calls), policy, let_go=let_go)

    def prepare(self, request: Request, policy: Policy, calls: int, *, is_ahead: bool = False) -> Prepared:
        """Sets other threads to copying the large arrays. `is_ahead` says that this thread has other work first."""
        self.finish(policy)
        self._stop_staging()
        arrays, binding, out = request
        self.last = None
        slot, turned_hot = self.slots.for_a_call(arrays, binding, calls)
        if out:
            slot.check_room(out)
        if large := {name: array for name, array in arrays.items() if needs_staging(array, is_ahead=is_ahead)}:
            room = _room_in(self._large_staging, slot.inputs)
            for name, array in large.items():
                self._large[name] = Staging(array, room[name], is_ahead=is_ahead)
        return Prepared(request, slot, turned_hot)

    def _stop_staging(self) -> None:
        """A call that failed may have left helpers at work."""
        for staging in self._large.values():
            staging.stop()
        self._large.clear()

    def launch(self, prepared: Prepared, policy: Policy, *, let_go: bool = False) -> Call:
        (arrays, binding, _), slot, turned_hot = prepared
        # Waiting for the driver to let go of a small array takes longer than copying it.
        is_read_later = self._upload(slot, arrays, LARGE if let_go else DIRECT)
        if turned_hot:
            self.slots.give_a_graph(slot)
        if let_go and is_read_later:
            self.stream.mark()
        slot.enqueue()
        self._under_way = call = Call(slot, self.download(slot), time.perf_counter(), arrays)
        self.last = slot
        if let_go and binding.in_place:
            self.finish(policy)
        elif let_go and is_read_later:
            self.stream.sleep_until_mark()
        return call

    def _upload(self, slot: Slot, arrays: Arrays, direct_from: int) -> bool:
        """Returns whether the GPU has yet to read some of the caller's own memory."""
        layout, stream, device, is_read_later = slot.inputs, self.stream, slot.input_memory.address, False
        if layout.size < direct_from and DeviceArray not in map(type, arrays.values()):
            self.stage(slot, arrays)
            self.upload_staged(slot)
            return False
        for name, offset in layout.offsets.items():
            if staging := self._large.get(name):
                staging.upload(stream.upload, device + offset)
            elif isinstance(array := arrays[name], DeviceArray):
                stream.copy(device + offset, array.address, array.nbytes)
                is_read_later = True
            elif array.nbytes >= direct_from and array.flags.c_contiguous:
                stream.upload(device + offset, array.ctypes.data, array.nbytes)
                is_read_later = True
            else:
                np.copyto(_room_in(self._staging, layout)[name], array)
                stream.upload(device + offset, self._staging.address + offset, array.nbytes)
        return is_read_later

    def stage(self, slot: Slot, arrays: Arrays) -> None:
        """Puts NumPy arrays where `upload_staged` takes them from."""
        for name, view in _room_in(self._staging, slot.inputs).items():
            np.copyto(view, arrays[name])

    def upload_staged(self, slot: Slot) -> None:
        self.stream.upload(slot.input_memory.address, self._staging.address, slot.inputs.size)

    def download(self, slot: Slot) -> Block:
        """Large results go straight to the memory that the caller gets, unless they hold too many earlier ones."""
        size, block = slot.outputs.size, self._results
        if size >= _LENT_FROM:
            block = next((block for block in self._lendable if not block.is_lent), block)
        block.reserve(size)
        self.stream.download(block.address, slot.output_memory.address, size)
        return block

    def finish(self, policy: Policy) -> None:
        """Gives the call that is under way its outputs."""
        if (call := self._under_way) is None:
            return
        slot, block = call.slot, call.block
        slot.waiter.wait(self.stream, policy, call.started)
        if block is self._results:
            arrived = {name: view.copy() for name, view in slot.outputs.views(block.bytes).items()}
        else:
            arrived = slot.outputs.views(block.lend())
        call.outputs, call.inputs, self._under_way = arrived | slot.fetch_the_rest(), None, None

    def rerun(self) -> None:
        """The last call's kernels, for nobody. Not on a caller's arrays, which may be gone."""
        slot = self.last
        if slot and slot.binding and not slot.binding.in_place and self._under_way is None:
            slot.enqueue()
            self.stream.mark()
            self.stream.sleep_until_mark()

    @property
    def blocks(self) -> list[Block]:
        return [self._staging, self._large_staging, self._results, *self._lendable]

    def close(self) -> None:
        self._stop_staging()
        self.stream.drain()
        self.slots.close()
        for block in self.blocks:
            block.free()
        self.stream.destroy()
