"""A stream with its contexts and pinned memory. It has one call under way at a time; an engine may have several."""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtflow.engine import cuda, uploading
from trtflow.engine.device_arrays import DeviceArray
from trtflow.engine.host_memory import Block, Layout, WriteOnlyBlock
from trtflow.engine.plan import Arrays, Plan
from trtflow.engine.requests import Request
from trtflow.engine.slot import Slot
from trtflow.engine.slots import Slots
from trtflow.engine.waiting import Policy

_LENT_FROM = 2**16
"""Smaller results are copied, which is quicker than lending them."""
_MOST_LENT = 4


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

    def __init__(self, plan: Plan, context: cuda.Context, max_graphs: int) -> None:
        self._context = context
        self.lock, self.stream = threading.Lock(), cuda.Stream()
        self.slots = Slots(plan, self.stream, max_graphs)
        self._staging, self._large_staging, self._results = Block(), WriteOnlyBlock(), Block()
        self._lendable = [Block(is_private=True) for _ in range(_MOST_LENT)]
        self._under_way: Call | None = None
        self.last: Slot | None = None

    def start(self, request: Request, policy: Policy, *, calls: int = 1, let_go: bool = False) -> Call:
        """With `let_go` it returns only once the caller may change the inputs."""
        self.finish(policy)
        arrays, binding, out = request
        self.last = None
        slot, turned_hot = self.slots.for_a_call(arrays, binding, calls)
        if out:
            slot.check_room(out)
        is_read_later = self.upload(slot, arrays)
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

    def upload(self, slot: Slot, arrays: Arrays) -> bool:
        """Returns whether the GPU has yet to read some of the caller's own memory."""
        layout, stream, device, is_read_later = slot.inputs, self.stream, slot.input_memory.address, False
        if layout.size < uploading.LARGE and DeviceArray not in map(type, arrays.values()):
            self.stage(slot, arrays)
            self.upload_staged(slot)
            return False
        for name, offset in layout.offsets.items():
            if isinstance(array := arrays[name], DeviceArray):
                stream.copy(device + offset, array.address, array.nbytes)
                is_read_later = True
            elif array.nbytes < uploading.LARGE:
                np.copyto(_room_in(self._staging, layout)[name], array)
                stream.upload(device + offset, self._staging.address + offset, array.nbytes)
            elif uploading.goes_directly(array):
                stream.upload(device + offset, array.ctypes.data, array.nbytes)
                is_read_later = True
            else:
                staged = _room_in(self._large_staging, layout)[name]
                uploading.upload_in_pieces(array, staged, device + offset, stream, self._context)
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
        self.stream.drain()
        self.slots.close()
        for block in self.blocks:
            block.free()
        self.stream.destroy()
