"""Golden samples: a few inputs, and what a variant's own graph gives for them, to try an engine on another machine."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from math import prod
from pathlib import Path

import numpy as np

from trtflow.accuracy.cases import load_arrays, save_arrays
from trtflow.accuracy.comparing import CannotRun, Runner, compare_cases
from trtflow.accuracy.generated import Arrays, generate
from trtflow.accuracy.golden_verdict import judged
from trtflow.accuracy.recording import survey_scales
from trtflow.signature import Json, Signature

_CASES_PER_PROFILE = 2
_ENOUGH_BYTES = 16 * 1024**2


def _smallest_cases(cases: Sequence[Json]) -> list[int]:
    """Each profile's smallest first, so that a limit on bytes costs no profile its only one."""
    by_size = sorted(range(len(cases)), key=lambda index: prod(cases[index]["sizes"].values()))
    by_profile: dict[int, dict[str, int]] = {}
    for index in by_size:
        for profile in cases[index]["profiles"]:
            by_profile.setdefault(profile, {}).setdefault(json.dumps(cases[index]["sizes"]), index)
    ranked = [list(alike.values()) for alike in by_profile.values()]
    return list(dict.fromkeys(own[rank] for rank in range(_CASES_PER_PROFILE) for own in ranked if rank < len(own)))


def _runs(
    reference: Json, stored: Sequence[Path], signature: Signature, run: Runner
) -> Iterator[tuple[Json, Arrays, Arrays]]:
    for index in _smallest_cases(reference["cases"]):
        case = reference["cases"][index]
        inputs = load_arrays(stored[2 * index]) if stored else generate(signature, case["sizes"], seed=1)
        inputs = {tensor.name: inputs[tensor.name] for tensor in signature.inputs}
        # Not every model can take made-up values.
        try:
            outputs = next(run(inputs, case["profiles"]))[1]
        except CannotRun:
            continue
        if all(np.isfinite(array).all() for array in outputs.values()):
            yield {"sizes": case["sizes"], "profiles": case["profiles"], "origins": []}, inputs, outputs


def _leaving_out(names: Collection[str], gates: Json, scales: Json) -> tuple[Json, Json]:
    """Also those with a function as their metric, since a bundle runs none of the user's code."""
    left_out = {*names, *(name for name, gate in gates["outputs"].items() if ":" in (gate["metric"] or ""))}
    outputs = {name: gate for name, gate in gates["outputs"].items() if name not in left_out}
    return gates | {"outputs": outputs, "task": None}, {name: scales[name] for name in scales if name not in left_out}


def _unfit_for_noise(gates: Json, outputs: Arrays) -> set[str]:
    """Noise has no objects in it, and is full of near ties that flip an index."""
    boxes = {name: gate for name, gate in gates["outputs"].items() if gate["metric"] == "boxes"}
    unfit = {*boxes, *(gate[key] for gate in boxes.values() for key in ("scores", "classes"))}
    integers = {name for name, array in outputs.items() if array.dtype.kind != "f"}
    return unfit | integers if outputs.keys() - unfit - integers else unfit


def _measured_on(files: Sequence[Path], scales: Json) -> Json:
    """Outputs on noise may be far smaller than on data, and any error would then look small beside the data's."""
    found = survey_scales(files, {name: own["sample_axis"] for name, own in scales.items()})
    return {name: own | {"typical": found[name]["typical"]} for name, own in scales.items()}


def record_golden(
    reference: Json,
    stored: Sequence[Path],
    gates: Json,
    signature: Signature,
    run: Runner,
    scratch: Path,
    keep: Callable[[Path], Path],
) -> list[Path]:
    """A description, and each case's inputs and outputs. Without `stored` ones, inputs are generated."""
    cases, files, covered, size = [], list[Path](), set[int](), 0
    for case, inputs, outputs in _runs(reference, stored, signature, run):
        more = sum(array.nbytes for array in (*inputs.values(), *outputs.values()))
        if size + more <= _ENOUGH_BYTES or not covered >= set(case["profiles"]):
            covered, size = covered | set(case["profiles"]), size + more
            cases.append(case)
            files += [keep(save_arrays(scratch / "arrays.npz", arrays)) for arrays in (inputs, outputs)]
    if not files:
        return []
    gates, scales = _leaving_out(() if stored else _unfit_for_noise(gates, outputs), gates, reference["scales"])
    scales = _measured_on(files[1::2], scales)
    description = {"reference": {"cases": cases, "scales": scales, "is_partial": True}, "gates": gates}
    (scratch / "golden.json").write_text(json.dumps(description), "utf-8")
    return [keep(scratch / "golden.json"), *files] if scales else []


def measure_golden(files: Sequence[Path], run: Runner) -> list[Json]:
    """A row for each size, profile and output."""
    description = json.loads(files[0].read_bytes())
    gates, scales = _leaving_out((), description["gates"], description["reference"]["scales"])
    found = compare_cases(description["reference"] | {"scales": scales}, files[1:], gates, run, lambda text: None)
    return list(found["rows"])


def compare_golden(files: Sequence[Path], limits: dict[str, float], run: Runner) -> list[Json]:
    return judged(measure_golden(files, run), limits)
