"""One run of a recipe, from its first stage to its verdict."""

import contextlib
import time
from pathlib import Path

from trtflow.errors import RecipeError, TrtflowError
from trtflow.pipeline import locked, reporting, targeting
from trtflow.pipeline.archive import write_archive
from trtflow.pipeline.executor import Executor
from trtflow.pipeline.flow import Flow
from trtflow.pipeline.merging import by_variant, merged
from trtflow.pipeline.result import VERDICTS, Result
from trtflow.pipeline.session import Session
from trtflow.pipeline.variant import Candidate
from trtflow.store.location import size_cap
from trtflow.units import now


def run(session: Session, folder: Path | None, *, allow_unverified: bool, archive: Path | None = None) -> Result:
    """Without a `folder`, nothing is published."""
    recipe, start, most_bytes = session.recipe, time.perf_counter(), size_cap()
    result = Result(recipe.name, out=folder, recipe=recipe.as_typed(), settings=recipe.spelled_for_anywhere)
    executor, result.warnings = Executor(session), session.warnings
    with reporting.taking_a_turn(folder, session.observer) if folder else contextlib.nullcontext() as out:
        if out:
            reporting.begin_run(out, recipe, session.variants, [bench.gpu for bench in session.site.benches])
        flow = Flow(session, executor, result, for_an_archive=bool(archive))
        moved = locked.moved_beforehand(session, executor)

        def judge() -> None:
            _judge(session, executor, flow.candidates, result, moved)
            if out:
                session.sharing.require(reporting.blobs_to_publish(result, flow.candidates, allow_unverified))
            if archive:
                session.sharing.require(blob for _, record in executor.listed.values() for blob in record.blobs)

        if moved:
            judge()
        else:
            flow.run(judge)
        session.site.stop()
        result.stages, result.pushed = flow.stages(), session.sharing.push()
        error = _conclude(result, flow.candidates, allow_unverified)
        result.finished, result.seconds = now(), round(time.perf_counter() - start, 2)
        if archive and result.verdict not in ("failed", "error"):
            write_archive(archive, recipe, result, executor.listed, session.cache)
            result.archive = str(archive)
        if out:
            try:
                reporting.publish_run(out, recipe, result, flow.candidates, allow_unverified)
            except RecipeError as broken_template:
                # A failed gate or stage matters more, and the page itself says that the template failed.
                error = error if result.verdict in ("failed", "error") else broken_template
    if (
        session.sharing.has_fetched
        or session.archive
        or any(stage.status in ("ran", "failed") for stage in result.stages)
    ):
        from trtflow.store.upkeep import keep_within

        keep_within(session.cache, most_bytes)
    if error:
        error.result = result
        raise error
    return result


def _judge(session: Session, executor: Executor, candidates: list[Candidate], result: Result, moved: list[str]) -> None:
    result.inputs = executor.provenance.inputs
    result.environment = {key: candidates[0].machine[key] for key in ("gpu", "no_gpu")}
    result.environment["versions"] = executor.provenance.versions
    if session.archive:
        result.inputs = session.archive.content["inputs"] | result.inputs
        result.environment["versions"] = session.archive.content["versions"] | result.environment["versions"]
    locked.fail_if_moved(session, executor, [candidate.variant for candidate in candidates], moved)
    for candidate in candidates:
        targeting.judge_targets(candidate)
    result.variants = [merged(group) for group in by_variant(candidates)]


def _conclude(result: Result, candidates: list[Candidate], allow_unverified: bool) -> TrtflowError | None:
    """Sets the verdict and the exit code, and returns the error to raise, if any."""
    result.verdict = max((variant.verdict for variant in result.variants), key=VERDICTS.index)
    if errors := [candidate.error for candidate in candidates if candidate.error]:
        result.error, result.exit_code = "\n".join(dict.fromkeys(map(str, errors))), errors[0].exit_code
        return type(errors[0])(result.error)
    lacked_gpu = any(candidate.lacks_gpu for candidate in candidates)
    result.exit_code = 1 if result.verdict == "failed" else 3 if lacked_gpu and not allow_unverified else 0
    return None
