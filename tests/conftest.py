import functools
import os
import signal

import pytest

from tests.project import Project

# For the tests that use ONNX Runtime themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Each core has a test of its own, and the idle threads of these libraries spin in every process.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
# A suite that was started in the background would pass on its deafness to Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@functools.cache
def why_no_gpu():
    from trtflow.engine.machine import describe_machine

    return describe_machine()["no_gpu"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(f"needs a GPU: {why_no_gpu()}")


@pytest.fixture
def project(tmp_path, request):
    """A folder with a cache of its own. Only tests marked `gpu` see the GPU, so the others act alike everywhere."""
    return Project(tmp_path, gpu=bool(request.node.get_closest_marker("gpu")))
