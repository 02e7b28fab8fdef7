"""An execution context with its device buffers, set up for one shape at a time."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtflow.engine import cuda, rtx
from trtflow.engine.device_arrays import DeviceArray
from trtflow.engine.host_memory import Block, Layout
from trtflow.engine.plan import Arrays, Extent, Plan
from trtflow.engine.requests import Binding
from trtflow.engine.waiting import Waiter
from trtflow.errors import EngineError, InputError
from trtflow.signature import describe_shape


@functools.cache
def _allocator_class(trt: Any) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """For an output whose size is known only once the data has been seen."""

        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.memory = cuda.DeviceMemory()
            self.shape: tuple[int, ...] = ()

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            self.memory.reserve(size)
            return self.memory.address

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator


class Slot:
    def __init__(self, plan: Plan, profile: int, stream: cuda.Stream, activations: cuda.DeviceMemory) -> None:
        self.plan, self.profile, self.stream, self._activations = plan, profile, stream, activations
        self.context = context = plan.new_context()
        if not context.set_optimization_profile_async(profile, stream.address):
            raise EngineError(f"cannot select profile {profile}: {plan.logger.take_errors()}")
        context.set_device_memory(activations.address, activations.size)
        self.input_memory, self.output_memory = cuda.DeviceMemory(), cuda.DeviceMemory()
        self._host_inputs, self._host_outputs = Block(), Block()
        self._allocators: dict[str, Any] = {}
        self.binding: Binding | None = None
        self.graph: Any = None

    def unbind(self) -> None:
        cuda.destroy_graph(self.graph)
        self.graph, self.binding, self.waiter = None, None, Waiter()

    def bind(self, arrays: Arrays, binding: Binding) -> None:
        plan, context, in_place = self.plan, self.context, dict(binding.in_place)
        self.unbind()
        shapes = {name: arrays[name].shape for name in plan.inputs}
        self.inputs, on_host = self._lay_out(shapes, in_place, self.input_memory, self._host_inputs)
        for name, view in on_host.items():
            np.copyto(view, arrays[name])
        accepted = all([context.set_input_shape(name, shape) for name, shape in shapes.items()])  # noqa: C419
        try:
            accepted = accepted and not context.infer_shapes()
        except RuntimeError:
            accepted = False
        if not accepted:
            raise InputError(f"these input shapes do not go together: {plan.logger.take_errors()}")
        self._shapes = {name: tuple(context.get_tensor_shape(name)) for name in plan.outputs}
        for name, shape in self._shapes.items():
            if -1 in shape and name not in self._allocators:
                self._allocators[name] = _allocator_class(plan.trt)()
                context.set_output_allocator(name, self._allocators[name])
        known = {name: shape for name, shape in self._shapes.items() if name not in self._allocators}
        self.outputs, self._shape_tensors = self._lay_out(known, in_place, self.output_memory, self._host_outputs)
        self.binding = binding

    def _lay_out(
        self, shapes: Mapping[str, Extent], in_place: Mapping[str, int], device: cuda.DeviceMemory, host: Block
    ) -> tuple[Layout, dict[str, NDArray[Any]]]:
        """Returns the layout of those in the slot's own device memory, and views of the shape tensors."""
        context, infos = self.context, self.plan.inputs | self.plan.outputs
        own = {name: (shape, infos[name].dtype) for name, shape in shapes.items() if name not in in_place}
        on_device = Layout({name: tensor for name, tensor in own.items() if not infos[name].on_host})
        on_host = Layout({name: tensor for name, tensor in own.items() if infos[name].on_host})
        addresses = {name: in_place[name] for name in shapes if name in in_place}
        for layout, memory in ((on_device, device), (on_host, host)):
            if layout.size:
                memory.reserve(layout.size)
            addresses |= {name: memory.address + offset for name, offset in layout.offsets.items()}
        for name, address in addresses.items():
            context.set_tensor_address(name, address)
        return on_device, on_host.views(host.bytes) if on_host.size else {}

    def check_room(self, out: Mapping[str, DeviceArray]) -> None:
        for name, array in out.items():
            if name in self._allocators:
                raise InputError(f"the size of `{name}` depends on the data, so it cannot be in `out`")
            if array.shape != self._shapes[name]:
                raise InputError(f"out: `{name}` must have shape {describe_shape(self._shapes[name])}")

    def enqueue(self) -> None:
        context = self.context
        if self.graph is not None:
            return self.stream.launch(self.graph)
        with self.plan.setting_up:
            if not context.execute_async_v3(self.stream.address):
                raise EngineError(f"TensorRT failed to run the engine: {self.plan.logger.take_errors()}")
        return None

    def capture(self) -> bool:
        """Freezes the slot as it last ran: a graph holds the context's state and addresses."""
        capturable = not self._allocators and not self._shape_tensors
        if capturable and (not self.plan.is_rtx or rtx.is_capturable(self.context, self.stream.address)):
            self.graph = self.stream.capture(self.enqueue)
            self.plan.logger.take_errors()
            # A graph that missed a kernel would otherwise hand back the last run's results, and look right.
            for memory in (self.output_memory, self._activations):
                self.stream.scribble(memory.address, memory.size)
        return self.graph is not None

    def fetch_the_rest(self) -> dict[str, NDArray[Any]]:
        """Once the run has ended: shape tensors, and outputs whose size depends on the data."""
        fetched = {name: view.copy() for name, view in self._shape_tensors.items()}
        for name, allocator in self._allocators.items():
            array = fetched[name] = np.empty(allocator.shape, self.plan.outputs[name].dtype)
            self.stream.download(array.ctypes.data, allocator.memory.address, array.nbytes)
            self.stream.wait()
        return fetched

    def close(self) -> None:
        cuda.destroy_graph(self.graph)
        self.graph = self.context = None
        for memory in (self.input_memory, self.output_memory, *(each.memory for each in self._allocators.values())):
            memory.free()
        self._host_inputs.free()
        self._host_outputs.free()
