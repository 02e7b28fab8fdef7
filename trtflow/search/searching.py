"""A greedy search. In each round, every option races the best so far, and the winners are tried together."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from trtflow.cores import usable_cores
from trtflow.errors import TrtflowError
from trtflow.search.objectives import Ratios, ratios_of
from trtflow.search.options import ROUNDS, Option, Position, combined
from trtflow.search.trials import Trial, Trials
from trtflow.signature import Json, Signature

_SECONDS_PER_FIGURE = 0.1
_SECONDS_TO_CONFIRM = 0.3
_CORES_PER_BUILD = 2
_OUT_OF_TIME = "out of time"


@dataclass
class Step:
    """What came of an option."""

    option: Option
    outcome: str = _OUT_OF_TIME
    ratios: Ratios | None = None
    trial: Trial | None = None


class Search:
    """Validating costs the most, so at first only the end is validated. `is_cautious` validates each gain."""

    def __init__(
        self, trials: Trials, origin: Position, start: Trial, deadline: float, tell: Callable[[str], None]
    ) -> None:
        self._trials, self._origin, self._start, self._deadline, self._tell = trials, origin, start, deadline, tell
        self._built: set[str] = set()

    def run(self, *, is_cautious: bool) -> None:
        self._is_cautious, self.best = is_cautious, self._start
        self.kept: list[Option] = []
        self.steps: list[Step] = []
        for options_at in ROUNDS:
            signature = Signature.from_json(self.best.build.facts["signature"])
            at = replace(self._origin, recipe=self.best.recipe, signature=signature, same_gate=self.best.same_gate)
            steps = list(map(Step, options_at(at)))
            self.steps += steps
            self._build_all(steps)
            self._keep([step for step in steps if self._is_a_gain(step)])

    def changes(self, more: Sequence[Option] = ()) -> Json:
        return combined(self._origin.recipe, [*self.kept, *more])

    def course(self, option: Option | None = None, seconds: float = _SECONDS_PER_FIGURE) -> Json:
        shapes = (option and option.shapes) or self._origin.shapes
        return {"shapes": shapes, "seconds": seconds, "pipelined": self._origin.objective == "throughput"}

    def validate(self, more: Sequence[Option] = ()) -> Trial:
        """With the benchmark and the budgets."""
        return self._trials.validate(self._changes_to_try(more))

    def _changes_to_try(self, options: Sequence[Option]) -> Json:
        """A search for nodes to keep would take minutes, and leave little of the gain."""
        may_repair = self.best.was_repaired or any(option.is_listed for option in options)
        return self.changes(options) | ({} if may_repair else {"build.repair": False})

    def _needs_validating(self, options: Sequence[Option]) -> bool:
        """Where precision has to be repaired, only a validated engine is the one that `apply` would give."""
        return self._is_cautious or self.best.was_repaired or any(option.is_risky for option in options)

    def _build(self, options: Sequence[Option], seconds: float = math.inf) -> Trial | None:
        """A pass of the cleanup has the label of the option that asks for it."""
        changes, is_validated = self._changes_to_try(options), self._needs_validating(options)
        shapes, label = self._origin.shapes, options[0].label
        return self._trials.build(changes, shapes, label, is_validated=is_validated, seconds=seconds)

    def _build_all(self, steps: list[Step]) -> None:
        with ThreadPoolExecutor(max(1, usable_cores() // _CORES_PER_BUILD)) as threads:
            try:
                list(threads.map(self._try_to_build, steps))
            except BaseException:
                self._trials.stop()
                raise

    def _try_to_build(self, step: Step) -> None:
        """An option that was built in time keeps its place when the search runs again."""
        deadline = math.inf if step.option.label in self._built else self._deadline
        if (seconds := deadline - time.monotonic()) <= 0:
            return
        try:
            step.trial, step.outcome = self._build([step.option], seconds), "does not apply"
        except TrtflowError as error:
            self._note(step, f"broke: {_first_line(str(error))}" if time.monotonic() < deadline else _OUT_OF_TIME)
        else:
            self._built.add(step.option.label)

    def _is_a_gain(self, step: Step) -> bool:
        option, objective = step.option, self._origin.objective
        if not step.trial:
            return False
        try:
            # The host's noise can pass for a gain once.
            for seconds in (_SECONDS_PER_FIGURE, _SECONDS_TO_CONFIRM)[: 1 + option.changes_calls]:
                race = self._trials.race(self.best, step.trial, self.course(option, seconds))
                step.ratios = ratios_of(race, objective)
                if not step.ratios.is_a_gain(objective, option.changes_calls):
                    return self._note(step, "no gain")
            if fault := self._fault(step.trial, [option]):
                return self._note(step, fault)
        except TrtflowError as error:
            return self._note(step, f"broke: {_first_line(str(error))}")
        self._note(step, "a gain")
        return True

    def _fault(self, trial: Trial, options: Sequence[Option]) -> str | None:
        """A budget that the best so far misses too is no fault: later rounds may yet meet it."""
        if self._needs_validating(options) and not trial.has_passed:
            return "fails the gate"
        if self._is_cautious and not self.validate(options).has_passed:
            return "misses a budget" if self.validate().has_passed else None
        return None

    def _cost(self, step: Step) -> float:
        assert step.ratios
        return step.ratios.cost(self._origin.objective, step.option.changes_calls)

    def _keep(self, gains: list[Step]) -> None:
        gains.sort(key=self._cost)
        rivals = [step.option.rivals for step in gains]
        chosen = [step for at, step in enumerate(gains) if not rivals[at] or rivals.index(rivals[at]) == at]
        if not (chosen and (best := chosen[0].trial)):
            return
        together = self._together(chosen, best) if len(chosen) > 1 else None
        chosen, self.best = (chosen, together) if together else (chosen[:1], best)
        self.kept += [step.option for step in chosen]
        for step in gains:
            step.outcome = "kept" if step in chosen else "another is better"

    def _together(self, steps: list[Step], best_alone: Trial) -> Trial | None:
        options, objective = [step.option for step in steps], self._origin.objective
        try:
            if not (trial := self._build(options)):
                return None
            ratios = ratios_of(self._trials.race(best_alone, trial, self.course()), objective)
            is_better = ratios.cost(objective, options[0].changes_calls) < 1
            return trial if is_better and not self._fault(trial, options) else None
        except TrtflowError:
            return None

    def _note(self, step: Step, outcome: str) -> bool:
        step.outcome = outcome
        self._tell(f"{step.option.label}: {outcome}" + (f" ({self._cost(step):.2f}x)" if step.ratios else ""))
        return False


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:160]
