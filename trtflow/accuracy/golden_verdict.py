"""Holds what an engine gave on golden samples to their limits. It needs no NumPy, so that the command can."""

from collections.abc import Mapping

from trtflow.signature import Json, describe_sizes


def judged(rows: list[Json], limits: Mapping[str, float]) -> list[Json]:
    """Each row gets its `limit` and `passed`."""
    rows = [row | {"limit": limits.get(row["output"], 0.0)} for row in rows]
    return [row | {"passed": "fault" not in row and row["error"] <= row["limit"]} for row in rows]


def describe_failure(rows: list[Json]) -> str | None:
    if not (row := next((row for row in rows if not row["passed"]), None)):
        return None
    found = row.get("fault") or f"has an error of {row['error']:.2g}, and {row['limit']:.2g} is allowed"
    subject = f"`{row['output']}`" if row["output"] else "it"
    return f"at {describe_sizes(row['sizes'])}, {subject} {found}"
