"""Runs the reference on each batch and stores both, one batch in memory at a time."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trtflow.accuracy.cases import Case, load_arrays, save_arrays
from trtflow.accuracy.comparing import compare_output, severity
from trtflow.accuracy.generated import Arrays
from trtflow.accuracy.scales import ScaleSurvey, per_sample
from trtflow.errors import RecipeError
from trtflow.signature import Signature, describe_sizes

_REPEATABLE_WITHIN = 1e-5


def _check_repeatable(first: Arrays, second: Arrays) -> None:
    for name, array in first.items():
        row = compare_output(second[name], array, {"sample_axis": None, "typical": 0.0, "groups": []})
        if severity(row) > _REPEATABLE_WITHIN:
            raise RecipeError(
                f"`{name}` differs between two runs on the same input, so there is no reference to validate "
                "against. Look for randomness that ignores eval mode, such as F.dropout without "
                "training=self.training, or for state that is kept between calls.",
                key="model",
            )


def survey_scales(files: Iterable[Path], sample_axes: Mapping[str, int | None]) -> dict[str, Any]:
    """Of the outputs that `sample_axes` names, from each batch's file of outputs."""
    surveys = {name: ScaleSurvey() for name in sample_axes}
    for outputs in map(load_arrays, files):
        for name in surveys.keys() & outputs.keys():
            surveys[name].add(per_sample(outputs[name], sample_axes[name]))
    return {name: survey.finish() | {"sample_axis": sample_axes[name]} for name, survey in surveys.items()}


def _is_constant(files: Iterable[Path], sample_axes: Mapping[str, int | None]) -> bool:
    """Whether every output is the same for all samples, as where a model's weights were never loaded."""
    first: Arrays = {}
    for outputs in map(load_arrays, files):
        for name, array in outputs.items():
            for sample in per_sample(array, sample_axes[name]):
                other = first.setdefault(name, sample)
                if sample.shape != other.shape or not np.allclose(sample, other, _REPEATABLE_WITHIN, 0):
                    return False
    return bool(first)


def record_reference(
    cases: Iterable[Case],
    run: Callable[[Arrays], Arrays],
    signature: Signature,
    scratch: Path,
    keep: Callable[[Path], Path],
    progress: Callable[[str], None],
) -> tuple[dict[str, Any], list[Path]]:
    """The facts that `compare_cases` takes, and each case's file of inputs followed by its file of outputs."""
    described: list[dict[str, Any]] = []
    files: list[Path] = []
    batch_axes: dict[str, list[int]] = {}
    for case in cases:
        progress(f"batch {len(described) + 1}: {describe_sizes(case.sizes)}")
        outputs = run(case.inputs)
        if not described:
            _check_repeatable(outputs, run(case.inputs))
        for name, array in outputs.items():
            fitting = [axis for axis, size in enumerate(array.shape) if size == signature.samples_at(case.sizes)]
            batch_axes[name] = [axis for axis in batch_axes.get(name, fitting) if axis in fitting]
        files += [keep(save_arrays(scratch / "arrays.npz", arrays)) for arrays in (case.inputs | case.labels, outputs)]
        described.append({"sizes": case.sizes, "profiles": case.profiles, "origins": case.origins})

    sample_axes = {name: axes[0] if axes else None for name, axes in batch_axes.items()}
    from_data = {position for case in described for position in case["origins"]}
    samples = len(from_data) or sum(signature.samples_at(case["sizes"]) for case in described)
    evidence = {"samples": samples, "is_constant": samples > 1 and _is_constant(files[1::2], sample_axes)}
    return {"cases": described, "scales": survey_scales(files[1::2], sample_axes), "evidence": evidence}, files
