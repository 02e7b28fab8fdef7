"""Which context runs a call: one for each profile, until a shape keeps coming and gets its own with a CUDA graph."""

from collections.abc import Iterator
from dataclasses import dataclass

from trtflow.engine import cuda
from trtflow.engine.plan import Arrays, Plan
from trtflow.engine.requests import Binding
from trtflow.engine.slot import Slot

CALLS_UNTIL_HOT = 3
_CALLS_UNTIL_GIVING_UP = 7
"""Another thread that waits for the whole GPU breaks a capture, so it is tried a few times."""
_CALLS_TO_REPLACE = 256
"""While another shape had none. A new graph costs as much as dozens of calls."""
_BINDINGS_COUNTED = 4096


@dataclass(slots=True)
class _Demand:
    profile: int
    since: int
    """The number of the first call that is counted."""
    calls: int = 0


class Slots:
    """They run one after another on one stream, so they share one block of activation memory."""

    def __init__(self, plan: Plan, stream: cuda.Stream, max_graphs: int) -> None:
        self._plan, self._stream, self._max_graphs = plan, stream, max_graphs
        self.activations = cuda.DeviceMemory()
        self._hot: dict[Binding, Slot] = {}
        self._general: dict[int, Slot] = {}
        self._spare: dict[int, Slot] = {}
        """By profile, one that has lost its graph. A new context is slow to make."""
        self._demands: dict[Binding, _Demand] = {}
        self._calls, self._last_calls = 0, dict[Slot, int]()
        self._saves_left = max_graphs
        """TensorRT-RTX leaks memory each time that its kernels are saved, so later ones wait until the plan closes."""

    def new(self, binding: Binding) -> Slot:
        engine = self._plan.engine
        profile = self._plan.tightest_profile(binding.extents, binding.profile)
        self.activations.reserve(engine.device_memory_size_v2)
        with self._plan.setting_up:
            return Slot(self._plan, profile, self._stream, self.activations)

    def for_a_call(self, arrays: Arrays, binding: Binding, calls: int) -> tuple[Slot, bool]:
        """Counts `calls`, and says whether these have made the binding hot. No earlier call may be under way."""
        self._calls += 1
        if slot := self._hot.get(binding):
            self._last_calls[slot] = self._calls
            return slot, False
        demand = self._demands.get(binding) or _Demand(self._plan.tightest_profile(*binding[:2]), self._calls)
        if demand.profile not in self._general:
            spare = self._spare.pop(demand.profile, None)
            self._general[demand.profile] = spare or self.new(binding)
        if (slot := self._general[demand.profile]).binding != binding:
            with self._plan.setting_up:
                slot.bind(arrays, binding)
        if len(self._demands) >= _BINDINGS_COUNTED:
            self._demands.clear()
        self._demands[binding], earlier = demand, demand.calls
        demand.calls += calls
        if demand.calls >= _CALLS_TO_REPLACE and not self._has_room_for(binding):
            self._drop_a_graph_unused_since(demand.since, binding)
            del self._demands[binding]
        is_due = demand.calls >= CALLS_UNTIL_HOT and earlier < _CALLS_UNTIL_GIVING_UP
        return slot, is_due and self._has_room_for(binding)

    def _has_room_for(self, binding: Binding) -> bool:
        """A framework's allocator comes back to many addresses, which must not use up the graphs."""
        in_place = sum(bool(each.in_place) for each in self._hot)
        return len(self._hot) < self._max_graphs and not (binding.in_place and 2 * in_place >= self._max_graphs)

    def _drop_a_graph_unused_since(self, call: int, newcomer: Binding) -> None:
        for binding, slot in self._hot.items():
            if self._last_calls[slot] < call and bool(binding.in_place) >= bool(newcomer.in_place):
                del self._hot[binding], self._last_calls[slot]
                self._demands.pop(binding, None)
                return slot.unbind() if self._spare.setdefault(slot.profile, slot) is slot else slot.close()
        return None

    def give_a_graph(self, slot: Slot) -> None:
        """The slot has its inputs. Its first run compiles kernels, which a capture cannot hold."""
        with self._plan.setting_up:
            slot.enqueue()
            self._stream.wait()
            if slot.binding and slot.capture():
                self._hot[slot.binding], self._last_calls[slot] = self._general.pop(slot.profile), self._calls
            if self._plan.kernels and self._saves_left:
                self._saves_left -= 1
                self._plan.kernels.keep()

    def __iter__(self) -> Iterator[Slot]:
        return iter([*self._hot.values(), *self._general.values(), *self._spare.values()])

    def close(self) -> None:
        for slot in self:
            slot.close()
        self.activations.free()
