"""Which context runs a call: one for each profile, until a shape keeps coming and gets its own with a CUDA graph."""

from collections.abc import Iterator

from trtflow.engine import cuda
from trtflow.engine.plan import Arrays, Plan
from trtflow.engine.requests import Binding
from trtflow.engine.slot import Slot

CALLS_UNTIL_HOT = 3
_CALLS_UNTIL_GIVING_UP = 7
"""Another thread that waits for the whole GPU breaks a capture, so it is tried a few times."""
_BINDINGS_COUNTED = 4096


class Slots:
    """They run one after another on one stream, so they share one block of activation memory."""

    def __init__(self, plan: Plan, stream: cuda.Stream, max_graphs: int) -> None:
        self._plan, self._stream, self._max_graphs = plan, stream, max_graphs
        self.activations = cuda.DeviceMemory()
        self.hot: dict[Binding, Slot] = {}
        self._general: dict[int, Slot] = {}
        self._calls: dict[Binding, tuple[int, int]] = {}
        """The profile and the number of calls so far."""

    def new(self, binding: Binding) -> Slot:
        engine = self._plan.engine
        profile = self._plan.tightest_profile(binding.extents, binding.profile)
        self.activations.reserve(engine.device_memory_size_v2)
        with self._plan.setting_up:
            return Slot(self._plan, profile, self._stream, self.activations)

    def without_graph(self, arrays: Arrays, binding: Binding, calls: int) -> tuple[Slot, bool]:
        """Counts `calls`, and says whether these have made the binding hot."""
        profile, earlier = self._calls.get(binding) or (self._plan.tightest_profile(*binding[:2]), 0)
        if profile not in self._general:
            self._general[profile] = self.new(binding)
        if (slot := self._general[profile]).binding != binding:
            with self._plan.setting_up:
                slot.bind(arrays, binding)
        if len(self._calls) >= _BINDINGS_COUNTED:
            self._calls.clear()
        self._calls[binding] = profile, earlier + calls
        is_due = earlier + calls >= CALLS_UNTIL_HOT and earlier < _CALLS_UNTIL_GIVING_UP
        return slot, is_due and self._has_room_for(binding)

    def _has_room_for(self, binding: Binding) -> bool:
        """A framework's allocator comes back to many addresses, which must not use up the graphs."""
        in_place = sum(bool(each.in_place) for each in self.hot)
        return len(self.hot) < self._max_graphs and not (binding.in_place and 2 * in_place >= self._max_graphs)

    def give_a_graph(self, slot: Slot) -> None:
        """The slot has its inputs. Its first run compiles kernels, which a capture cannot hold."""
        with self._plan.setting_up:
            slot.enqueue()
            self._stream.wait()
            if slot.binding and slot.capture():
                self.hot[slot.binding] = self._general.pop(slot.profile)
            if self._plan.kernels:
                self._plan.kernels.keep()

    def __iter__(self) -> Iterator[Slot]:
        return iter([*self.hot.values(), *self._general.values()])

    def close(self) -> None:
        for slot in self:
            slot.close()
        self.activations.free()
