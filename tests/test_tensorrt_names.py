"""The runtime runs here only on TensorRT-RTX, so every name that it uses is checked against TensorRT 11's."""

import ast
import subprocess
import sys
from pathlib import Path

import trtflow

MODULES = ("plan", "slot", "slots", "runtime", "extensions", "profiling")
RUNTIME = [Path(trtflow.__file__).parent / "engine" / f"{name}.py" for name in MODULES]
ONLY_IN_FULL_TENSORRT = {"trt.init_libnvinfer_plugins", "trt.OnnxParserRefitter"}
OF_OUR_OWN_ENGINE = {"trt.ICudaEngine._plan", "trt.ICudaEngine.borrowed"}
CLASS_OF_VARIABLE = {
    "loaded": "trt.ICudaEngine",
    "trt": "trt",
    "engine": "trt.ICudaEngine",
    "context": "trt.IExecutionContext",
    "runtime": "trt.Runtime",
}


def dotted(node):
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return CLASS_OF_VARIABLE.get(getattr(node, "id", None) or getattr(node, "attr", None))


def test_every_name_exists_in_tensorrt_11():
    names = {dotted(node) for file in RUNTIME for node in ast.walk(ast.parse(file.read_text()))} - {None}
    assert {"trt.IExecutionContext.execute_async_v3", "trt.ICudaEngine.device_memory_size_v2"} < names
    names -= ONLY_IN_FULL_TENSORRT | OF_OUR_OWN_ENGINE
    # In a process of its own: two TensorRT libraries do not share one.
    program = "\n".join(["import tensorrt_lean as trt", "assert trt.__version__.startswith('11.')", *sorted(names)])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
