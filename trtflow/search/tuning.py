"""`trtflow.tune`: searches for a faster or smaller engine, and writes the recipe that gives it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from trtflow.errors import MachineError, RecipeError, TrtflowError, did_you_mean
from trtflow.pipeline.observer import Observer
from trtflow.pipeline.session import AnyPath, Session, Share, session_for
from trtflow.search.objectives import OBJECTIVES, ratios_of
from trtflow.search.outcome import Tuned, write_recipe
from trtflow.signature import Signature
from trtflow.store.location import size_cap
from trtflow.units import parse_seconds

if TYPE_CHECKING:
    from trtflow.search.searching import Search
    from trtflow.search.trials import Trial

_SECONDS_FOR_THE_WINNER = 0.4


def _seconds(limit: str | float) -> float:
    try:
        return parse_seconds(limit) if isinstance(limit, str) else limit
    except ValueError as error:
        raise RecipeError(f"--time: {error}") from error


def _new_file(recipe: Path, out: AnyPath | None) -> Path:
    file = Path(os.path.abspath(os.path.expanduser(out))) if out else recipe.with_suffix(f".tuned{recipe.suffix}")
    if os.path.lexists(file):
        raise RecipeError(f"{file.name} is there already, and tune overwrites nothing; remove it, or give --out")
    # A recipe's code runs in its own folder.
    if file.parent != recipe.parent:
        raise RecipeError(f"--out: the tuned recipe must lie beside {recipe.name}, in {recipe.parent}")
    return file


def tune(
    recipe: AnyPath,
    *,
    objective: str = "latency",
    time: str | float = "5min",
    out: AnyPath | None = None,
    variant: str | None = None,
    change_io: bool = False,
    device: int = 0,
    observer: Observer | None = None,
    tell: Callable[[str], None] = lambda text: None,
) -> Tuned:
    """Does what `trtflow tune` does. `tell` hears what comes of each option. Errors are raised as by `apply`."""
    if objective not in OBJECTIVES:
        raise RecipeError(f"--objective: `{objective}` is not known here{did_you_mean(objective, OBJECTIVES)}")
    seconds, observer = _seconds(time), observer or Observer()
    with session_for(recipe, (), observer, device=device, variant=variant, share=Share()) as session:
        from trtflow.store.upkeep import keep_within

        if session.archive:
            raise RecipeError("tune needs the recipe and its model, which an archive lacks")
        file, machine = _new_file(session.recipe.path, out), session.site.benches[0].machine
        if not machine["gpu"]:
            raise MachineError(f"tune times engines, so it needs a GPU: {machine['no_gpu']}")
        tuned = _tune(session, objective, seconds, change_io, device, tell)
        if tuned.changes and tuned.verdict == "passed":
            tuned.file = write_recipe(tuned, file, session.recipe.path)
    keep_within(session.cache, size_cap())
    return tuned


def _tune(
    session: Session, objective: str, seconds: float, change_io: bool, device: int, tell: Callable[[str], None]
) -> Tuned:
    from trtflow.recipe.loading import with_changes
    from trtflow.search.options import Position
    from trtflow.search.searching import Search
    from trtflow.search.trials import Trials

    original, first, began = session.recipe, session.variants[0], time.monotonic()
    shapes, listed = original.benchmark_sizes, original.settings.build.precision
    recipe = with_changes(original, {"build.precision": first, "benchmark.probes": []})
    trials = Trials(session, recipe, device, session.observer)
    start, gpu = trials.begin(shapes), session.site.benches[0].machine["gpu"]["name"]
    if not start.has_passed:
        return Tuned.of(objective, gpu, [], start.candidate.variant, None, {})
    signature = Signature.from_json(start.build.facts["signature"])
    origin = Position(recipe, signature, shapes, objective, listed, start.same_gate, change_io)
    search = Search(trials, origin, start, began + seconds, tell)
    winner = _winner(search, tell)
    race = trials.race(start, winner, search.course(seconds=_SECONDS_FOR_THE_WINNER))
    changes, ratios = search.changes(), ratios_of(race, objective)
    if changes and not any(ratios.cost(objective, option.changes_calls) < 1 for option in search.kept):
        tell("the gain did not hold when it was measured again")
        changes = {}
    if changes and len(listed) > 1:
        changes = {"build.precision": first} | changes
        tell(f"the tuned recipe has one variant, {changes['build.precision']}")
    return Tuned.of(objective, gpu, search.steps, winner.candidate.variant, race, changes)


def _winner(search: Search, tell: Callable[[str], None]) -> Trial:
    search.run(is_cautious=False)
    tell("validating the best engine")
    try:
        if (winner := search.validate()).has_passed or not search.kept:
            return winner
    except TrtflowError:
        if not search.kept:
            raise
    tell("the fastest engine does not pass; validating each change")
    search.run(is_cautious=True)
    return search.validate()
