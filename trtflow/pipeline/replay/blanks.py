"""A run's time and duration are all that a replay changes in result.json and the report, so a receipt leaves blanks."""

from dataclasses import replace

from trtflow.pipeline.result import Result
from trtflow.report.view import describe_time

_FINISHED, _SECONDS = "9999-12-31T23:59:59Z", 987654321.25


def with_blanks(result: Result) -> Result:
    return replace(result, finished=_FINISHED, seconds=_SECONDS)


def _spellings(finished: str, seconds: float) -> list[str]:
    return [finished, describe_time(finished), str(seconds), f"{seconds:.1f}"]


def filled_in(form: str, result: Result) -> bytes:
    """`form` is a file as it was written `with_blanks`."""
    blanks, values = _spellings(_FINISHED, _SECONDS), _spellings(str(result.finished), result.seconds)
    for blank, value in zip(blanks, values, strict=True):
        form = form.replace(blank, value)
    return form.encode()
