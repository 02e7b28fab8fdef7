"""Runs in full before the witness, and makes a receipt of a run that had nothing to do and changed nothing."""

import contextlib
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from trtflow.engine.backends import MODULES
from trtflow.engine.identity import accounts_for, machine_identity
from trtflow.errors import RecipeError
from trtflow.packages import installed_versions
from trtflow.pipeline import publishing
from trtflow.pipeline.replay import witness
from trtflow.pipeline.replay.blanks import filled_in, with_blanks
from trtflow.pipeline.replay.looks import still_hold
from trtflow.pipeline.result import Result
from trtflow.signature import Json
from trtflow.store.cache import Cache
from trtflow.store.files import stamp_of
from trtflow.store.location import cache_root

_REWRITTEN = (publishing.RESULT, publishing.REPORT, publishing.LOCK, publishing.UNFINISHED)
"""By every run, whatever they held."""


def _look_at_the_packages() -> None:
    """As the worker does that describes the machine, out of the witness's sight."""
    installed_versions()
    # A TensorRT that came with the system has its version in its code alone.
    for spec in filter(None, map(find_spec, MODULES.values())):
        stamp_of(spec.origin or sys.executable)


def _forms(result: Result, options: Json) -> dict[str, str]:
    from trtflow.pipeline.reporting import template_of
    from trtflow.recipe.loading import load_recipe
    from trtflow.report.rendering import render_report

    document = with_blanks(result).to_json()
    template = template_of(load_recipe(options["recipe"], options["set"]))
    return {
        publishing.RESULT: publishing.encode(document).decode(),
        publishing.REPORT: render_report(document, template),
    }


def _receipt(result: Result, options: Json, cache: Cache) -> Json:
    out = result.out or Path()
    forms = _forms(result, options) if result.out else {}
    if not witness.end():
        return None
    # A template may do more with the time than show it.
    if any(filled_in(form, result) != (out / name).read_bytes() for name, form in forms.items()):
        return None
    no_inputs = {str(cache.lock), *(str(out / name) for name in _REWRITTEN if result.out)}
    memos = os.path.join(cache.blobs.fingerprints.folder, "")
    seen = [
        [kind, path, looked]
        for (kind, path), looked in witness.seen.items()
        if path not in no_inputs and not path.startswith(memos)
    ]
    # What this run has put right, such as an edited engine, a replay would leave as it is.
    if not still_hold(seen):
        return None
    answer = {"result": result.to_json(), "out": result.out and str(out), "forms": forms}
    return answer | {"seen": seen, "used": sorted(witness.used)}


def witnessed(in_full: Callable[[], Result], options: Json, identity: Json) -> tuple[Result, Json]:
    """The result, and a receipt or None."""
    cache = Cache(cache_root())
    witness.begin(cache.records.folder)
    with contextlib.suppress(OSError):
        _look_at_the_packages()
    result = in_full()
    if not witness.has_seen_all() or result.warnings or any(run.status in ("ran", "failed") for run in result.stages):
        return result, None
    with contextlib.suppress(OSError, RecipeError, UnicodeError):
        receipt = _receipt(result, options, cache)
        if accounts_for(identity, result.environment["gpu"]) and machine_identity() == identity:
            return result, receipt
    return result, None
