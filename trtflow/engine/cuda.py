"""The few CUDA driver calls that running an engine takes, with errors as exceptions."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from trtflow.errors import EngineError, MachineError

ALIGNMENT = 256
"""What TensorRT asks of a tensor's address."""


def check(returned: tuple[Any, ...]) -> Any:
    status = returned[0]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MachineError("the GPU is out of memory; free some, or lower the profiles' max sizes or the workspace")
    if status:
        raise EngineError(f"CUDA failed with {status.name}")
    return returned[1] if len(returned) > 1 else None


def _device(index: int) -> Any:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise MachineError("no NVIDIA driver is installed") from error
    if status:
        raise MachineError(f"the NVIDIA driver offers no usable GPU ({status.name})")
    count = check(driver.cuDeviceGetCount())
    if not 0 <= index < count:
        raise MachineError(f"there is no GPU {index}; this process sees {count}")
    return check(driver.cuDeviceGet(index))


def describe_device(index: int) -> dict[str, Any]:
    device, attribute = _device(index), driver.CUdevice_attribute
    major = check(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = check(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
    version = check(driver.cuDriverGetVersion())
    return {
        "name": check(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode().strip(),
        "compute_capability": f"{major}.{minor}",
        "memory": check(driver.cuDeviceTotalMem(device)),
        "cuda": f"{version // 1000}.{version % 1000 // 10}",
    }


class Context:
    """A GPU's primary context, shared with PyTorch and others, and current only inside `with`."""

    def __init__(self, index: int) -> None:
        self._device = _device(index)
        self._handle = check(driver.cuDevicePrimaryCtxRetain(self._device))

    def __enter__(self) -> None:
        check(driver.cuCtxPushCurrent(self._handle))

    def __exit__(self, *exception: object) -> None:
        driver.cuCtxPopCurrent()

    def release(self) -> None:
        driver.cuDevicePrimaryCtxRelease(self._device)


class DeviceMemory:
    """Grows on demand. Its address is never null, which TensorRT refuses even for an empty tensor."""

    def __init__(self) -> None:
        self.address = 0
        self.size = 0

    def reserve(self, size: int) -> None:
        if size > self.size or not self.address:
            self.free()
            self.address, self.size = int(check(driver.cuMemAlloc(max(size, 1)))), size

    def free(self) -> None:
        if self.address:
            driver.cuMemFree(self.address)
        self.address = self.size = 0


def pin(address: int, size: int) -> bool:
    """Unpinned memory is slower to copy, and no less right, so a system that refuses is no error."""
    return not driver.cuMemHostRegister(address, size, 0)[0]


def unpin(address: int) -> None:
    driver.cuMemHostUnregister(address)


def allocate_write_combined(size: int) -> int:
    """0 where the system refuses."""
    status, address = driver.cuMemHostAlloc(size, driver.CU_MEMHOSTALLOC_WRITECOMBINED)
    return 0 if status else int(address)


def free_write_combined(address: int) -> None:
    driver.cuMemFreeHost(address)


def is_pinned(address: int) -> bool:
    return not driver.cuMemHostGetFlags(address)[0]


class Stream:
    def __init__(self) -> None:
        self._handle = check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.address = int(self._handle)
        flags = driver.CUevent_flags
        self._mark = check(driver.cuEventCreate(int(flags.CU_EVENT_BLOCKING_SYNC) | int(flags.CU_EVENT_DISABLE_TIMING)))

    def upload(self, device: int, host: int, size: int) -> None:
        if size:
            check(driver.cuMemcpyHtoDAsync(device, host, size, self._handle))

    def download(self, host: int, device: int, size: int) -> None:
        if size:
            check(driver.cuMemcpyDtoHAsync(host, device, size, self._handle))

    def copy(self, to: int, source: int, size: int) -> None:
        if size:
            check(driver.cuMemcpyDtoDAsync(to, source, size, self._handle))

    def scribble(self, device: int, size: int) -> None:
        if size:
            check(driver.cuMemsetD8Async(device, 0xFF, size, self._handle))

    def wait(self) -> None:
        """Spins, as the driver does unless the process has told it otherwise."""
        check(driver.cuStreamSynchronize(self._handle))

    def drain(self) -> None:
        """For cleaning up, which must go on after a failed run too."""
        driver.cuStreamSynchronize(self._handle)

    def mark(self) -> None:
        check(driver.cuEventRecord(self._mark, self._handle))

    def sleep_until_mark(self) -> None:
        check(driver.cuEventSynchronize(self._mark))

    def is_idle(self) -> bool:
        status = driver.cuStreamQuery(self._handle)
        return bool(status[0] != driver.CUresult.CUDA_ERROR_NOT_READY and check(status) is None)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """A CUDA graph of what `enqueue` puts on this stream, or None where that cannot be captured."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        check(driver.cuStreamBeginCapture(self._handle, mode))
        enqueued = True
        try:
            enqueue()
        except EngineError:
            enqueued = False
        finally:
            status, graph = driver.cuStreamEndCapture(self._handle)
        if status:
            return None
        try:
            return check(driver.cuGraphInstantiate(graph, 0)) if enqueued else None
        finally:
            driver.cuGraphDestroy(graph)

    def launch(self, graph: Any) -> None:
        check(driver.cuGraphLaunch(graph, self._handle))

    def time(self, enqueue: Callable[[], None], count: int) -> list[float]:
        """GPU seconds of `count` runs, queued back to back so that no launch delay is counted."""
        events = [check(driver.cuEventCreate(0)) for _ in range(count + 1)]
        try:
            for event in events:
                enqueue()
                check(driver.cuEventRecord(event, self._handle))
            self.wait()
            return [check(driver.cuEventElapsedTime(*events[at : at + 2])) / 1e3 for at in range(count)]
        finally:
            for event in events:
                driver.cuEventDestroy(event)

    def destroy(self) -> None:
        driver.cuEventDestroy(self._mark)
        driver.cuStreamDestroy(self._handle)


def destroy_graph(graph: Any) -> None:
    if graph is not None:
        driver.cuGraphExecDestroy(graph)
