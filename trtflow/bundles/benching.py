"""`trtflow.bench`: the benchmark and its probes on a plan or a bundle, wherever it was built."""

import os
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from trtflow.bundles import specimens
from trtflow.bundles.bench_options import check_shapes, settings_from
from trtflow.bundles.workshop import Workshop, workshop
from trtflow.engine.backends import MODULES
from trtflow.errors import TrtflowError, UnusableGpuError, disk_errors_explained
from trtflow.pipeline import reporting
from trtflow.pipeline.apply import output_folder
from trtflow.pipeline.benchmarking import Benchmarking
from trtflow.pipeline.findings import missed_size
from trtflow.pipeline.observer import Observer, following
from trtflow.pipeline.result import Result, StageRun, Variant
from trtflow.pipeline.session import AnyPath
from trtflow.recipe.sections.benchmark import Benchmark
from trtflow.signature import Json
from trtflow.stages import benchmark
from trtflow.stages.contract import Task
from trtflow.units import now
from trtflow.version import __version__


def _run(shop: Workshop, result: Result, observer: Observer, task: Task) -> Json:
    run, start = StageRun(task.stage.name, task.variant, "ran", subject=task.subject), time.perf_counter()
    shop.log.write_text(f"{task.label}\n", "utf-8")
    observer.started(task.label, "")
    try:
        with following(observer, task.label, shop.log):
            facts = shop.run(task, partial(observer.progressed, task.label))["facts"]
    except TrtflowError as error:
        run.status, run.reason = "failed", f"{task.label}: {error}"
        raise
    else:
        if "skipped" in facts:
            run.status, run.reason = "skipped", facts["skipped"]
        return facts | {"measured": now()}
    finally:
        run.seconds, run.log = round(time.perf_counter() - start, 2), str(shop.keep_log())
        result.stages.append(run)
        observer.finished(run)


def _measure(specimen: specimens.Specimen, settings: Benchmark, shop: Workshop, observer: Observer) -> Result:
    machine, start, backend = shop.machine, time.perf_counter(), specimen.engine["backend"]
    variant = Variant(specimen.variant, build=specimen.build)
    versions = {"trtflow": __version__, MODULES[backend]: machine["backends"].get(backend, "unknown")}
    result = Result(specimen.name, command="bench", variants=[variant])
    result.environment = {"gpu": machine["gpu"], "no_gpu": None, "versions": versions}
    workload = {"shapes": settings.sizes(specimen.profiles), "duration": settings.duration}
    timing = Task(benchmark.STAGE, {"benchmark": workload, "engine": specimen.engine}, specimen.files, variant.name)
    run, no_builder = partial(_run, shop, result, observer), {"skipped": "a finished plan is not built again"}
    Benchmarking(settings, timing, specimen.profiles, specimen.graph, run, lambda: no_builder).measure(variant)
    variant.fail(missed_size(specimen.build, settings.budget.engine_size))
    result.verdict, result.exit_code = variant.verdict, int(variant.verdict == "failed")
    result.seconds = round(time.perf_counter() - start, 2)
    return result


def bench(
    plan: AnyPath,
    *,
    out: AnyPath | None = None,
    probes: str | Iterable[str] = (),
    shapes: Mapping[str, object] | None = None,
    duration: str | None = None,
    pauses: str | Iterable[str] = (),
    pause_repeats: int | None = None,
    budget: Mapping[str, object] | None = None,
    device: int = 0,
    plugins: Iterable[AnyPath] = (),
    allow_host_code: bool = False,
    observer: Observer | None = None,
) -> Result:
    """Does what `trtflow bench` does. The options are written as in a recipe's `benchmark` section."""
    settings = settings_from(
        probes=probes, shapes=shapes, duration=duration, pauses=pauses, pause_repeats=pause_repeats, budget=budget
    )
    path, observer = Path(os.path.abspath(os.path.expanduser(plan))), observer or Observer()
    options = {"plugins": list(map(os.path.abspath, plugins)), "allow_host_code": allow_host_code}
    with workshop(device) as shop:
        specimen = specimens.open_specimen(path, shop.machine, options)
        if specimen.is_described:
            check_shapes(settings, specimen.profiles)
        if not shop.machine["gpu"]:
            raise UnusableGpuError(f"there is no usable GPU to time it on: {shop.machine['no_gpu']}")
        if not specimen.is_described:
            specimen = specimen.described(shop.run(specimen.describing)["facts"])
            check_shapes(settings, specimen.profiles)
        folder = output_folder(out, Path.cwd(), f"{specimen.name}-bench")
        with disk_errors_explained(), reporting.taking_a_turn(folder, observer) as output:
            output.refuse_to_overwrite_others([])
            reporting.write_result(output, Result(specimen.name, error=reporting.UNFINISHED, command="bench"))
            try:
                result = _measure(specimen, settings, shop, observer)
            except TrtflowError as error:
                error.result = Result(specimen.name, "error", error.exit_code, str(error), folder, command="bench")
                reporting.write_result(output, error.result)
                raise
            result.out = folder
            reporting.publish_logs(output, result)
            reporting.write_result(output, result)
    return result
