"""From a fresh process to its first result."""

import os
import time
from importlib import import_module

from trtflow.engine import backends, cuda
from trtflow.measure.subject import Subject
from trtflow.signature import Json


def probe(subject: Subject, backend: str, kernel_cache: bool) -> Json:
    if not kernel_cache:
        # The driver keeps a cache of compiled kernels too.
        os.environ["CUDA_CACHE_DISABLE"] = "1"
    inputs, seconds, last = subject.inputs_at(subject.shapes[0]), {}, time.perf_counter()

    def finish(step: str) -> None:
        nonlocal last
        seconds[step], last = time.perf_counter() - last, time.perf_counter()

    import_module("trtflow.engine.runtime")
    backends.load(backend)
    finish("import")
    context = cuda.Context(0)
    finish("context")
    with subject.open(kernel_cache=kernel_cache) as engine:
        finish("load")
        engine.run(inputs)
        finish("first_call")
        engine.run(inputs)
        finish("second_call")
    context.release()
    until_the_first_result = sum(seconds.values()) - seconds["second_call"]
    return {"sizes": subject.shapes[0], "seconds": seconds, "total": until_the_first_result}
