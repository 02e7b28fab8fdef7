"""What is loaded and what is refused. Importing TensorFlow takes seconds, so one process tries every case."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import Project


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("keras"))
    command = [sys.executable, "-P", Path(__file__).with_name("keras_cases.py")]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((project / "tried.json").read_text())


def expect(outcome, code, *phrases):
    assert outcome.get("code") == code, outcome
    for phrase in phrases:
        assert phrase in outcome["message"]


def test_files_and_weights_give_the_outputs_of_the_model_that_was_saved(tried):
    loaded = {case: outcome for case, outcome in tried.items() if case.startswith("loads")}
    assert len(loaded) == 17
    assert {case: outcome for case, outcome in loaded.items() if not outcome.get("error", 1) < 1e-6} == {}


def test_names_are_the_models_own(tried):
    assert tried["loads keras .h5"]["inputs"] == {"x": ["batch", 4]}
    assert tried["loads keras .h5"]["outputs"] == tried["loads tf_keras .h5"]["outputs"] == ["head"]
    assert tried["names"]["inputs"] == {"first": ["batch", "?", 4], "second": ["batch", 4]}
    assert tried["names"]["outputs"] == ["memory", "memory_1", "second_1"]
    assert tried["renamed"]["outputs"] == ["logits"]


def test_embedded_code_needs_trust(tried):
    findings = {
        "keras lambda.h5": "Python code in the Lambda layer `marker`",
        "keras lambda.keras": "Python code in the Lambda layer `marker`",
        "tf_keras lambda.h5": "Python code in the Lambda layer `marker`",
        "tf_keras lambda.keras": "Python code in the Lambda layer `marker`",
        "tensorflow function": "tf.io.write_file",
        "foreign module": "marker.run",
        "builtin": "builtins.print",
        "imported by keras": "func_load",
        "known name, foreign module": "marker.Double",
        "pickled torch": "pickled PyTorch module",
        "saved model python": "PyFunc",
        "saved model file": "WriteFile",
        "saved model checkpoint": "SaveV2",
    }
    for case, finding in findings.items():
        expect(tried[case], 2, finding, "trust: true")
        assert not tried[case]["code ran"], case
    assert tried["loads tf_keras trusted lambda.h5"]["code ran"]


def test_a_missing_custom_object_gets_the_yaml_to_add(tried):
    for case in (
        "keras custom.h5",
        "keras custom.keras",
        "tf_keras custom.h5",
        "tf_keras custom.keras",
        "trusted custom",
    ):
        expect(tried[case], 2, "custom_objects:\n    Double: layers.py:Double")


def test_weights_that_do_not_fit_are_named(tried):
    for case, phrases in {
        "wider .weights.h5": ("of another shape", "layers/dense/vars/0 (file [4, 3], model [4, 5])"),
        "deeper .weights.h5": ("missing from the file", "dense_2"),
        "shallower .weights.h5": ("not in the model", "dense_1"),
        "wider .h5": ("hidden0",),
        "deeper .h5": ("missing from the file: hidden1",),
        "shallower .h5": ("not in the model: hidden0",),
        "wider .index": ("of another shape", "kernel"),
        "deeper .index": ("missing from the file",),
        "shallower .index": ("not in the model",),
    }.items():
        expect(tried[case], 2, "does not fit the model", *phrases)


def test_what_cannot_become_an_engine_says_why(tried):
    expect(tried["weights as a model"], 2, "holds weights but no network", "factory:")
    expect(tried["cut short"], 2, "damaged or cut short")
    expect(tried["operation in .h5"], 2, "`TrueDivide`", "save as .keras")
    expect(tried["stateful"], 2, "`memory` is stateful")
    expect(tried["text"], 2, "`words` is text")
    expect(tried["no such operator"], 4, "tf2onnx cannot convert Lgamma")


def test_a_checkpoints_shards_are_dependencies(tried):
    assert "epoch3.data-00000-of-00001" in tried["files read"]


def test_transposes_between_convolutions_cancel_across_hard_swish(tried):
    assert tried["hard swish"]["operators"].count("Transpose") == 2


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_float_ids_a_normalizations_mean_and_a_grouped_convolution_export(tried, library):
    outcome = tried[f"classic {library}"]
    assert {"Gather", "Sub", "Conv"} <= set(outcome.get("operators", ())), outcome
