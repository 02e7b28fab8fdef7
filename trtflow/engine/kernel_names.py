"""The kernels that a run launches. TensorRT-RTX picks most at run time, and its inspector does not name them."""

from contextlib import suppress
from typing import Any

from cuda.bindings import driver

from trtflow.engine.cuda import check
from trtflow.engine.plan import Arrays
from trtflow.engine.runtime import Engine
from trtflow.errors import EngineError


def _name_of(node: Any) -> str:
    launch = check(driver.cuGraphKernelNodeGetParams(node))
    named = driver.cuFuncGetName(launch.func) if int(launch.func) else driver.cuKernelGetName(launch.kern)
    return str(check(named).decode(errors="replace"))


def _kernels_in(graph: Any) -> list[str]:
    count, kernel = driver.cuGraphGetNodes(graph)[2], driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
    nodes = check(driver.cuGraphGetNodes(graph, count))
    return [_name_of(node) for node in nodes if check(driver.cuGraphNodeGetType(node)) == kernel]


def kernel_names(engine: Engine, inputs: Arrays) -> list[str]:
    """In order, read from a CUDA graph that is never launched. Empty where there can be none, or the driver is old."""
    if not engine.warm_up(inputs):
        return []
    # The bindings raise RuntimeError for a call that the driver lacks.
    with engine.borrowed(inputs) as slot, suppress(EngineError, RuntimeError):
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        check(driver.cuStreamBeginCapture(slot.stream.address, mode))
        try:
            slot.enqueue()
        finally:
            graph = check(driver.cuStreamEndCapture(slot.stream.address))
        try:
            return _kernels_in(graph)
        finally:
            driver.cuGraphDestroy(graph)
    return []
