"""`build.targets`: GPU names, the builds that cover them, and a verdict for each."""

import json
import subprocess
import sys

import pytest

from tests import graphs
from trtflow import RecipeError, load_recipe
from trtflow.engine import gpus
from trtflow.engine.gpu_models import MODELS
from trtflow.engine.targets import plan_builds
from trtflow.errors import UnusableGpuError
from trtflow.pipeline.result import Variant
from trtflow.pipeline.targeting import record_verdicts
from trtflow.stages import validate
from trtflow.stages.build import builder_settings, task_on_engine
from trtflow.store.records import Record


def gpu(name):
    return name and {"name": name, "compute_capability": gpus.compute_capability_of(name), "memory": 1}


@pytest.mark.parametrize(
    ("short", "capability", "spellings"),
    [
        ("rtx-3060-ti", "8.6", ["RTX 3060 Ti", "rtx3060ti", "3060Ti", "NVIDIA GeForce RTX 3060 Ti", "RTX_3060_TI"]),
        ("rtx-4090", "8.9", ["NVIDIA GeForce RTX 4090", "4090", " rtx-4090 ", "RTX 4090 24 GB", "RTX™ 4090"]),
        ("rtx-4070-ti-super", "8.9", ["NVIDIA GeForce RTX 4070 Ti SUPER"]),
        ("rtx-4060-laptop", "8.9", ["NVIDIA GeForce RTX 4060 Laptop GPU"]),
        ("rtx-2050", "8.6", ["GeForce RTX 2050"]),
        ("t4", "7.5", ["Tesla T4", "T4", "nvidia-tesla-t4"]),
        ("a100", "8.0", ["A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "A100-40G", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"]),
        ("a10g", "8.6", ["A10G", "NVIDIA_TESLA_A10G"]),
        ("h100", "9.0", ["NVIDIA H100 80GB HBM3", "H100 NVL"]),
        ("v100", "7.0", ["Tesla V100-SXM2-16GB"]),
        ("rtx-a6000", "8.6", ["NVIDIA RTX A6000", "A6000"]),
        ("quadro-rtx-6000", "7.5", ["Quadro RTX 6000"]),
        ("rtx-4000-ada-sff", "8.9", ["NVIDIA RTX 4000 SFF Ada Generation"]),
        ("rtx-pro-6000", "12.0", ["NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000"]),
        ("jetson-orin", "8.7", ["Orin", "Jetson AGX Orin 64GB", "Jetson Orin Nano Super Developer Kit", "orin-nx"]),
        ("jetson-nano", "5.3", ["Jetson Nano"]),
        ("sm_86", "8.6", ["8.6", "sm_86", "sm86", "86", "SM 8.6", "compute_86"]),
        ("sm_120", "12.0", ["12.0", "120", "sm_120a"]),
        ("sm_130", "13.0", ["13.0"]),
    ],
)
def test_names_as_people_write_them(short, capability, spellings):
    for name in (short, *spellings):
        assert (gpus.short_name(name), gpus.compute_capability_of(name)) == (short, capability), name


def test_every_short_name_means_itself():
    for capability, names in MODELS.items():
        for name in names.split():
            assert gpus.named(name) == gpus.Gpu(name, capability)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ("targets: [l4, rtx-3006]", r"targets\[1\]: `rtx-3006` is no NVIDIA GPU.*did you mean `rtx-30[5-9]0`"),
        ("targets: RTX 6000", "several GPUs.*quadro-rtx-6000, rtx-6000-ada, rtx-pro-6000"),
        ("targets: nano", "several GPUs.*jetson-nano, jetson-orin-nano"),
        ("targets: AMD-Instinct-MI250X", "no NVIDIA GPU that trtflow knows. A compute capability"),
        ("targets: ['']", "no NVIDIA GPU"),
        ("targets: a10 ti", "did you mean `a10`"),
        ("targets: [8.5]", "no GPU's compute capability; choose from .*8.6"),
        ("targets: [[t4]]", "expected a single value"),
        ("targets: [T4, Tesla T4]", "t4 is listed twice"),
        ("targets: [l4, a10], precision: [fp16, fp8]", "fp8 needs compute capability 8.9 or above, and a10 has 8.6"),
        ("targets: orin, platform: windows", "jetson-orin comes with an Arm CPU"),
    ],
)
def test_wrong_targets_are_recipe_errors(project, build, message):
    project.write("model.onnx", "")
    with pytest.raises(RecipeError, match=message):
        load_recipe(project.recipe(f"{{model: {{path: model.onnx}}, build: {{{build}}}}}"))


SAME, WIDE = "same_compute_capability", "ampere_plus"


@pytest.mark.parametrize(
    ("targets", "local", "facts", "here", "elsewhere"),
    [
        ("a10", "A10", {}, ("a10", None), []),
        ("a10", "RTX 3090", {}, ("a10", SAME), []),
        ("a10", "RTX 3090", {"version": "10.8.0.43"}, ("a10", WIDE), []),
        ("a10", "H100", {}, ("a10", WIDE), []),
        ("a10", "T4", {}, None, ["a10: the a10 itself"]),
        ("sm_86", "A10", {}, ("sm_86", SAME), []),
        ("rtx-3060 a10 l4 sm_120", "L4", {}, ("rtx-3060 a10 l4 sm_120", WIDE), []),
        ("t4 rtx-2080 a10 l4", "L4", {}, ("a10 l4", WIDE), ["t4 rtx-2080: a GPU of compute capability 7.5"]),
        ("t4 rtx-2080 a10 l4", "T4", {}, ("t4 rtx-2080", SAME), ["a10 l4: an Ampere or newer GPU"]),
        ("t4 rtx-2080", "T4", {"version": "10.3.0"}, ("t4", None), ["rtx-2080: the rtx-2080 itself"]),
        ("l4 l40s h100", "L4", {"oldest": (8, 9)}, ("l4 l40s", SAME), ["h100: the h100 itself"]),
        ("jetson-orin a10", "A10", {}, ("a10", None), ["jetson-orin: the jetson-orin itself"]),
        ("jetson-orin a10", "Orin", {}, ("jetson-orin", None), ["a10: the a10 itself"]),
        ("gh200 h100", "H100", {}, ("h100", None), ["gh200: the gh200 itself in an Arm server"]),
        ("sm_90", "GH200 480GB", {}, ("sm_90", SAME), []),
    ],
)
def test_tensorrt_takes_the_fewest_builds_at_the_narrowest_level(targets, local, facts, here, elsewhere):
    coverage = plan_builds(targets.split(), "tensorrt", gpu(local), **facts)
    assert (coverage.here and (" ".join(coverage.here.names), coverage.here.compatibility)) == here
    needs = [f"{' '.join(build.names)}: {build.needs.removeprefix('TensorRT on ')}" for build in coverage.elsewhere]
    assert needs == elsewhere


def test_rtx_builds_for_a_gpu_outside_its_list_only_where_a_load_can_decide():
    targets = ["t4", "l4", "h100"]
    away = plan_builds(targets, "rtx", None)
    assert (away.here.compute_capabilities, [b.backend for b in away.elsewhere]) == (("7.5", "8.9"), ["tensorrt"])
    on_it = plan_builds(targets, "rtx", gpu("H100"))
    assert (on_it.here.names, on_it.here.compute_capabilities) == (["l4", "h100"], ())
    assert [build.names for build in on_it.elsewhere] == [["t4"]]


def test_a_gpu_that_the_table_lacks_counts_by_its_compute_capability():
    coverage = plan_builds(["sm_89"], "tensorrt", {"name": "NVIDIA Z9", "compute_capability": "8.9"})
    assert coverage.here.compatibility == SAME


@pytest.mark.parametrize(
    ("targets", "found", "verdicts", "verdict"),
    [
        ("a10 sm_86", "passed", "passed passed", "passed"),
        ("a10 rtx-3060 l4", "passed", "passed unverified unverified", "unverified"),
        ("rtx-3060", "passed", "unverified", "unverified"),
        ("a10 h100", "passed", "passed unverified", "unverified"),
        ("a10 l4 h100", "failed", "failed failed unverified", "failed"),
    ],
)
def test_a_pass_on_one_gpu_vouches_for_no_other(targets, found, verdicts, verdict):
    variant, local = Variant("fp16", found, accuracy=[{"stage": "build"}]), gpu("NVIDIA A10")
    record_verdicts(variant, plan_builds(targets.split(), "rtx", local), local)
    assert [said for engine in variant.engines for said in engine["verdicts"].values()] == verdicts.split()
    assert (variant.verdict, bool(variant.findings)) == (verdict, verdict != "passed")


def test_the_local_gpu_need_not_have_a_precision_that_is_built_for_others(project):
    graphs.add_classifier(project)
    recipe = load_recipe(project / "recipe.yaml", ["build.targets=l4", "build.precision=bf16"])
    settings = builder_settings(
        recipe, "bf16", {"gpu": gpu("T4"), "backends": {"rtx": "1.6"}, "platform": "linux-x86_64"}
    )
    assert settings["build"]["targets"]["compute_capabilities"] == ["8.9"]


def test_one_engine_for_several_gpus_and_what_it_leaves_out(project):
    graphs.add_classifier(project)
    targets = ("--set", "build.targets=[RTX 3060, a10, l4, 12.0, h100]")
    run = project.apply(*targets).expect(3, "unverified for rtx-3060, a10, l4, sm_120", "h100: needs TensorRT on")
    assert [(engine["engine"], engine["built"]) for engine in run.variant["engines"]] == [(None, True), (None, False)]
    assert not (project.out / "fp16").exists()

    built, left = project.publish(*targets).expect(0).variant["engines"]
    assert built["engine"] == "fp16/model.plan"
    assert built["verdicts"] == dict.fromkeys(["rtx-3060", "a10", "l4", "sm_120"], "unverified")
    manifest = json.loads((project.out / "fp16/manifest.json").read_text())
    assert (manifest["targets"], manifest["compute_capabilities"]) == (built["targets"], ["8.6", "8.9", "12.0"])
    assert manifest["engines"] == [built | {"engine": "model.plan"}, left]
    record = Record({}, run.variant["build"] | {"plugins": []}, [], "", "", {})
    assert task_on_engine(validate.STAGE, "fp16", record, {"gpu": gpu("RTX 4090")}, {}, {}).label == "validate fp16"
    with pytest.raises(UnusableGpuError, match=r"the T4 here has 7\.5; add this GPU to build\.targets"):
        task_on_engine(validate.STAGE, "fp16", record, {"gpu": gpu("T4")}, {}, {})

    plan = (project.out / "fp16/model.plan").read_bytes()
    assert not project.publish("--set", "build.targets=5090, 4090, 3090").expect(0).stages("ran")
    run = project.publish("--set", "build.targets=t4, l4").expect(0, "includes Turing")
    assert (run.stages("ran"), run.reason("build")) == (
        {"build"},
        "build.targets [rtx-5090, rtx-4090, rtx-3090] -> [t4, l4]",
    )
    assert (project.out / "fp16/model.plan").read_bytes() != plan

    project.publish("--set", "build.targets=orin").expect(3, "can build for none", "the jetson-orin itself")
    project.publish("--set", "build.targets=GTX 1080 Ti").expect(2, "compute capability 6.1", "model.onnx")
    project.publish("--set", "build.version_compatible=true").expect(3, "build.version_compatible", "TensorRT-RTX")
    project.publish("--set", "build.platform=windows").expect(3, "build.platform", "both Windows and Linux")


def test_a_type_in_the_file_that_a_target_lacks_is_blamed_on_the_target(project):
    text = "g (float[8, 8] x) => (float[8, 8] y) { b = Cast<to = 16>(x) p = MatMul(b, b) y = Cast<to = 1>(p) }"
    graphs.save(project / "model.onnx", text)
    project.recipe("{model: {path: model.onnx}, build: {targets: t4}}")
    project.apply("--until", "build").expect(2, "build.targets", "a target lacks a type", "sm75")


def test_the_names_that_only_tensorrt_gets_exist_in_tensorrt_11():
    names = [f"HardwareCompatibilityLevel.{level.upper()}" for level in (SAME, WIDE)]
    names += ["RuntimePlatform.WINDOWS_AMD64", "BuilderFlag.VERSION_COMPATIBLE", "BuilderFlag.EXCLUDE_LEAN_RUNTIME"]
    program = "\n".join(["import tensorrt_lean as trt", *(f"trt.{name}" for name in names)])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
def test_the_local_gpu_passes_and_the_others_stay_unverified(project):
    graphs.add_classifier(project)
    local = project.apply("--until", "export").result["environment"]["gpu"]["compute_capability"]
    name, other = gpus.short_name(local), "rtx-2050"
    project.apply("--set", f"build.targets={local}", "--set", "benchmark=false").expect(0)
    run = project.apply("--set", f"build.targets=[{local}, {other}]", "--set", "benchmark=false").expect(3)
    verdicts = {target: said for engine in run.variant["engines"] for target, said in engine["verdicts"].items()}
    assert (verdicts, run.variant["engine"]) == ({name: "passed", other: "unverified"}, None)
