"""All of the probes and of `trtflow bench` that needs no GPU."""

import json
import re
import shutil

import numpy as np
import pytest
from markdown_it import MarkdownIt

import trtflow
from tests import graphs, measurements
from tests.measurements import MIB, SWEEP, benchmark
from tests.test_report import HOSTILE, first_screen, saved, text_of, timed_result
from trtflow.engine.naming import name_dimensions
from trtflow.engine.plan import TensorInfo
from trtflow.errors import StageError
from trtflow.measure.layer_facts import Node, describe_layer, kernels_of
from trtflow.measure.probes import idle, memory
from trtflow.measure.shapes import batch_sweep
from trtflow.pipeline.benchmarking import Benchmarking
from trtflow.pipeline.result import Variant
from trtflow.recipe.sections.benchmark import PROBES, Benchmark
from trtflow.report.rendering import render_report
from trtflow.signature import Signature, Tensor
from trtflow.stages.benchmark import STAGE
from trtflow.stages.contract import Task

SIGNATURE = Signature((Tensor("x", ("batch", "length"), "float32"),))


def probed_result(text="logits", changes=SWEEP, layers=10):
    document = timed_result(text)
    document["variants"][1]["benchmark"] = benchmark(changes, {"p99": 1.5e-3}, name=text, layers=layers)
    document["variants"][1]["baseline"]["rows"][1:] = []
    return document


def measured(settings, broken=None, error=StageError):
    """The variant and the tasks, with made-up facts for each."""
    tasks, facts, variant = [], measurements.facts(), Variant("fp16", "passed")

    def run(task):
        tasks.append(task)
        if (name := task.settings["benchmark"].get("probe", "")) == broken:
            raise error("it crashed")
        return facts["probes"].get(name, facts)

    shapes = [{"batch": 6, "length": 8}, {"batch": 1, "length": 8}]
    engine = {"signature": SIGNATURE.to_json(), "backend": "rtx"}
    timing = Task(STAGE, {"benchmark": {"shapes": shapes, "duration": 1}, "engine": engine})
    profiles = [{"batch": (1, 4, 6), "length": (8, 8, 8)}]
    Benchmarking(Benchmark(**settings), timing, profiles, [], run, lambda: facts["probes"]["workspace"]).measure(
        variant
    )
    return variant, {task.subject: task for task in tasks}


def test_only_the_chosen_probes_run_and_a_setting_reaches_only_its_own():
    assert list(measured({})[1]) == [None]
    assert list(measured({"probes": "Idle, cpu", "budget": {"gpu_memory": "1GiB"}})[1]) == [
        None,
        "cpu",
        "idle",
        "memory",
    ]
    before, after = (measured({"probes": "all", "pauses": pauses})[1] for pauses in ("1s", "2s"))
    assert [name for name in before if before[name] != after[name]] == ["idle"]
    fresh = [name for name, task in before.items() if task.stage.needs_a_fresh_worker]
    assert fresh == ["memory", "startup", "startup with cached kernels"]


def test_a_broken_probe_loses_nothing_else_but_a_budget_that_needs_it():
    variant, _ = measured({"probes": "all"}, broken="layers")
    assert (variant.verdict, set(PROBES) - set(variant.benchmark["probes"])) == ("passed", {"layers"})
    variant, _ = measured({"probes": "cpu, idle"}, broken="cpu", error=ValueError)
    assert (variant.verdict, list(variant.benchmark["probes"])) == ("passed", ["idle"])
    assert variant.findings == ["the cpu probe broke in trtflow itself (ValueError: it crashed)"]
    variant, _ = measured({"budget": {"gpu_memory": "1GiB"}}, broken="memory")
    assert variant.findings == ["the budget for GPU memory could not be checked: the memory probe failed"]


def test_the_budget_for_gpu_memory():
    assert measured({"budget": {"gpu_memory": "1000MiB"}})[0].verdict == "passed"
    variant, _ = measured({"budget": {"gpu_memory": "999MiB"}})
    assert variant.findings == ["a process takes 1000 MiB of GPU memory, above the budget of 999 MiB"]


def test_the_default_idle_sweep_reaches_15_seconds_in_about_35():
    settings = Benchmark()
    assert max(settings.pauses) == 15
    assert 30 < sum(pause * idle.repeats_for(pause, settings.pause_repeats) for pause in settings.pauses) < 35


@pytest.mark.parametrize(("pauses", "chosen"), [((0.01, 0.1, 1, 15), 1), ((0.01, 0.1, 15), 0.1), ((0.01, 15), 1)])
def test_keeping_warm_is_tried_with_a_pause_that_is_short_but_outlasts_its_interval(pauses, chosen):
    assert idle.pause_to_keep_warm(pauses, interval=0.01) == chosen


def test_a_batch_sweep_keeps_within_the_profiles():
    profiles = [{"batch": (0, 3, 5), "length": (8, 8, 64)}, {"batch": (16, 16, 16), "length": (8, 8, 8)}]
    sweep = batch_sweep(SIGNATURE, profiles, [{"batch": 5, "length": 64}, {"batch": 1, "length": 8}])
    assert sweep == [{"batch": batch, "length": 8} for batch in (1, 2, 3, 4, 5, 16)]


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ({}, {7: 5, 900: 5}, 7),
        ({7: 5}, {7: 5, 900: 5}, 900),
        ({800: 5}, {800: 6, 900: 5}, 900),
        ({900: 5}, {900: 9}, 900),
        ({}, {800: 5, 900: 5}, None),
        ({}, {}, None),
    ],
)
def test_this_process_is_found_under_the_pids_of_another_namespace(before, after, found):
    assert memory.own_pid(before, after, pid=7) == found


def test_memory_that_nvml_does_not_give_is_unknown():
    own = {"weights": 50, "activations": 30, "io": 10}
    steps = {"context": {"gpu": 500}, "run": {"gpu": 620}, "closed": {"gpu": 520}}
    assert memory.split(steps, own) == own | {"context": 500, "libraries": 20, "rest": 10}
    assert memory.split(steps | {"run": {"gpu": None}}, own) == own | dict.fromkeys(("context", "libraries", "rest"))


def inspected(kind, kernel, *nodes, types=("Half",)):
    metadata = "\x1f".join(f"[ONNX Layer: {node}]" for node in nodes)
    tensors = [{"Datatype": dtype} for dtype in types]
    return {"Name": "layer", "LayerType": kind, "TacticName": kernel, "Metadata": metadata, "Inputs": tensors}


def test_layers_as_tensorrt_rtx_describes_them():
    nodes = {"cast": Node("Cast", None), "c[0]": Node("Conv", "stem.conv"), "relu": Node("Relu", "stem.act")}
    layers = [
        inspected("kgen", "__myl_CastConc_0x07870b57a4_vec", "cast", "c[0]", "relu", types=("Float", "Int64")),
        inspected("correlation", "__myelin_CASK_STUB", "relu", "c[0]", types=("Float", "Half")),
        inspected("runtime_fusion", "", "c[0]"),
    ]
    launched = [
        "__myl_CastConc_0xdaa954dc95",
        "cudnn_generated_fort_native_sm90_convFwd_pointwise_knob_29_64x128x32_12_0",
        "cudnn_generated_convFwd_conv2d_pointwise_pointwise_fort_ffma_grouped_sm50_kernel0_0",
    ]

    def described(launched):
        return [describe_layer(*pair, nodes) for pair in zip(layers, kernels_of(layers, launched), strict=True)]

    assert [(layer["modules"], layer["precision"], layer["tensor_cores"]) for layer in described(launched)] == [
        (["stem.act", "stem.conv"], "float32", False),
        (["stem.conv", "stem.act"], "float16", True),
        (["stem.conv"], "float16", False),
    ]
    for misaligned in ([], launched[:2], ["__myl_Other_0xdaa954dc95", *launched[1:]]):
        assert [layer["tensor_cores"] for layer in described(misaligned)] == [False, None, None]


def test_layers_of_other_plans():
    nodes = {"a": Node("MatMul", "one"), "b": Node("Add", "two")}
    bare = describe_layer({"Name": "b [profile 2]+a [profile 2]_myl2_1"}, None, nodes)
    assert (bare["modules"], bare["precision"], bare["tensor_cores"]) == (["one", "two"], None, None)
    older = {"Name": "a + b", "Outputs": [{"Format/Datatype": "Row major Int8 format"}]}
    found = describe_layer(older, "sm80_xmma_gemm_i8i8_i8i32_f32_tn_n_tilesize128x128x64_tensor16x8x32", nodes)
    assert (found["nodes"], found["precision"], found["tensor_cores"]) == (["a", "b"], "int8", True)


def test_a_bare_plans_dimensions_get_names():
    tokens, size = TensorInfo(np.dtype("int64"), (-1, -1, 3), False), TensorInfo(np.dtype("int64"), (2,), True)
    wide = dict.fromkeys(("ids", "mask"), ((1, 8, 3), (4, 8, 3), (8, 64, 3))) | {"size": ((1, 5), (4, 5), (8, 5))}
    fixed = dict.fromkeys(("ids", "mask"), ((1, 8, 3),) * 3) | {"size": ((1, 5),) * 3}
    signature, profiles = name_dimensions({"size": size, "ids": tokens, "mask": tokens}, [wide, fixed])
    assert [(tensor.shape, tensor.values) for tensor in signature.inputs] == [
        ((2,), ("size_0", 5)),
        *[(("batch", "ids_1", 3), None)] * 2,
    ]
    assert profiles == [
        {"size_0": (1, 4, 8), "batch": (1, 4, 8), "ids_1": (8, 8, 64)},
        {"size_0": (1, 1, 1), "batch": (1, 1, 1), "ids_1": (8, 8, 8)},
    ]


def test_bench_says_what_is_wrong_and_writes_nothing(project):
    graphs.add_classifier(project)
    project.publish("--set", "benchmark.probes=all").expect(0)
    bundle = project.out / "fp16"
    plan = shutil.copy(bundle / "model.plan", project / "bare.engine")
    (project / "short.engine").write_bytes(plan.read_bytes()[:999])
    for code, arguments, phrase in [
        (3, [bundle], "no usable GPU"),
        (3, [plan, "--probes", "all", "--pauses", "1s,2s"], "no usable GPU"),
        (2, [project.out], f"did you mean {bundle}?"),
        (2, ["model.onnx"], "is no TensorRT plan"),
        (2, ["short.engine"], "cut short"),
        (2, [bundle, "--shapes", "batch=1,64"], "batch=64 lies outside every profile. The engine takes batch=1..8"),
        (2, [bundle, "--shapes", "bach=1"], "did you mean `batch`?"),
        (2, [bundle, "--shapes", "batch"], "DIMENSION=SIZES"),
    ]:
        project.run("bench", *arguments).expect(code, phrase)
    wrong = project.run("bench", bundle, "--probes", "memry", "--budget", "p98=1ms", "--duration", "5")
    wrong.expect(2, "did you mean `memory`?", "did you mean `p99`?", "--duration: `5` has no unit")
    assert [path.name for path in project.out.parent.iterdir()] == ["recipe"]


def as_a_lock_reads_it(document):
    for variant in document["variants"]:
        variant["precision"]["sha256"], variant["build"]["backend"] = "0", "rtx"
    return json.dumps(document | {"variants": document["variants"][1:]})


def test_diff_says_which_part_of_the_memory_grew_and_gates_only_totals(project):
    grown = {"probes.memory.total": 1400 * MIB, "probes.memory.parts.context": 800 * MIB}
    grown |= {"probes.memory.parts.activations": 300 * MIB, "probes.memory.parts.rest": -MIB}
    a, b = (project.write(f"{n}.json", as_a_lock_reads_it(probed_result(changes=c))) for n, c in enumerate(({}, grown)))
    shown = " ".join(project.run("diff", a, b, "--max-memory-growth", "41%").expect(0).stdout.split())
    assert "whole process 1000 MiB 1.37 GiB +40.0% fp16 GPU, CUDA context 500 MiB 800 MiB +300 MiB, 75% of the" in shown
    assert shown.endswith("+200 MiB, 50% of the change fp16 GPU, unexplained 99 MiB -1 MiB -100 MiB")
    assert [c.name for c in trtflow.diff(a, b, max_memory_growth=0.39).changes if c.fails] == [
        "fp16 GPU, whole process"
    ]

    earlier = probed_result()
    del earlier["command"]
    earlier["variants"][1]["benchmark"] = {key: benchmark()[key] for key in ("rows", "measured")}
    difference = trtflow.diff(project.write("earlier.json", as_a_lock_reads_it(earlier)), b, max_memory_growth=0)
    assert (difference.exit_code, {change.a for change in difference.changes}) == (0, {"-"})


def test_the_report_answers_each_question(project):
    page = saved(project, probed_result())
    project.run("report", project.out).expect(0)
    assert "GPU memory 1000 MiB a whole process; 400 MiB is the engine's own" in first_screen(page.read_text())
    summary = project.run("report", project.out, "--markdown").expect(0).stdout
    for phrase in (
        "The best batch within the latency budget is 4.",
        "CUDA context 500 MiB, libraries 0 B, weights 200 MiB",
        "the peak is unknown",
        "Tensor Cores are used in 100% of that time.",
        "2.00 ms after 15s of idling",
        "It is bound by launches at batch 1; by compute at batch 2, 4, 8.",
    ):
        assert phrase in text_of(page.read_text())
        assert phrase in summary


def test_names_of_layers_stay_text_in_markdown():
    summary = render_report(probed_result(HOSTILE, {"probes.layers.layers.0.ms": 9}), markdown=True)
    assert "One of 10 layers takes 50%" in summary
    assert not re.search("<(img|em|a|s|h1)[ >]", MarkdownIt().enable(["table", "strikethrough"]).render(summary))


def test_the_report_of_bench_claims_no_accuracy():
    variant = Variant("engine", build={"bytes": MIB, "targets": [], "still_in_tf32": []}, benchmark=benchmark(SWEEP))
    result = trtflow.Result("bare", "unverified", 0, variants=[variant], command="bench")
    screen = first_screen(render_report(result.to_json()))
    assert "Its results were compared with nothing." in screen
    assert "Throughput saturates at batch 4" in screen
    assert "published" not in screen
