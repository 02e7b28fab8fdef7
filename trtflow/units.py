"""Sizes, durations, times and tables, as people type and read them."""

import re
import time
from collections.abc import Sequence

_QUANTITY = re.compile(r"\s*(\d+\.?\d*(?:e[-+]?\d{1,2})?|\.\d+)\s*([a-zµμ]*)\s*", re.IGNORECASE)

# G, GB and GiB all mean 2^30, as they do for trtexec and for GPU memory.
_BYTES = {"b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "i", "ib")
}
_SECONDS = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


def _parse(text: str, units: dict[str, int] | dict[str, float], examples: str) -> float:
    match = _QUANTITY.fullmatch(text)
    if match and not match[2]:
        raise ValueError(f"`{text}` has no unit, so it could mean several things; write {examples}")
    if not match or match[2].lower() not in units:
        raise ValueError(f"`{text}` is not a number with a known unit; write {examples}")
    return float(match[1]) * units[match[2].lower()]


def parse_bytes(text: str) -> int:
    return round(_parse(text, _BYTES, "a size such as 512MiB or 2GiB"))


def parse_seconds(text: str) -> float:
    return _parse(text, _SECONDS, "a time such as 5ms or 2s")


def spell_bytes(count: int) -> str:
    """Exactly, as a recipe would have it."""
    unit = next(unit for unit in ("GiB", "MiB", "KiB", "B") if count % _BYTES[unit.lower()] == 0)
    return f"{count // _BYTES[unit.lower()]}{unit}"


def spell_seconds(seconds: float) -> str:
    return f"{seconds:.12g}s" if seconds >= 1 else f"{seconds * 1e3:.12g}ms"


def format_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_ms(milliseconds: float) -> str:
    return f"{format_figure(milliseconds)} ms"


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.3g} GiB"


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def in_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
