"""Nested values as dotted keys with one line each, to compare and to show."""

import json
import os
import re
from pathlib import Path

from trtflow.signature import Json

ELSEWHERE = "..."
"""Stands for the folder of a file outside the project."""


def _in_one_line(value: Json) -> str:
    if isinstance(value, dict) and value.keys() == {"min", "opt", "max"}:
        bounds = [value[key] for key in ("min", "opt", "max")]
        return "/".join(map(str, bounds if bounds[0] != bounds[2] else bounds[:1]))
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_in_one_line(item)}" for key, item in sorted(value.items())) + "}"
    if isinstance(value, list):
        items = ", ".join(map(_in_one_line, value))
        return items if len(value) == 1 else f"[{items}]"
    return value if isinstance(value, str) else json.dumps(value)


def dotted(values: Json, prefix: str = "") -> dict[str, str]:
    lines: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            lines |= dotted(value, f"{prefix}{key}.")
        else:
            # Here `[1]`, `1` and `"1"` are different things.
            lines[prefix + key] = repr(value) if prefix.startswith("model.args.") else _in_one_line(value)
    return lines


def without_places(value: Json, folder: Path, kept: tuple[str, ...]) -> Json:
    """Absolute paths become relative to `folder`, or else the file's name alone. Those in `kept` folders stay."""
    if isinstance(value, dict):
        return {key: without_places(item, folder, kept) for key, item in value.items()}
    if isinstance(value, list):
        return [without_places(item, folder, kept) for item in value]
    if not (isinstance(value, str) and os.path.isabs(value)) or value.startswith(kept):
        return value
    # The names of nodes and tensors often begin with a slash too.
    if not (os.path.exists(value) or os.path.isfile(re.sub(r":[\w.]+$", "", value))):
        return value
    path = Path(os.path.normpath(value))
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else f"{ELSEWHERE}/{path.name}"
