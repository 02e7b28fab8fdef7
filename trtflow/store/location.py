"""Where the caches lie, and the limits that are set on them."""

import os
from collections.abc import Callable
from pathlib import Path

from trtflow.errors import RecipeError
from trtflow.units import parse_bytes, parse_seconds

FORMAT = 1
RECEIPTS = "receipts"
REMOTE_VARIABLE = "TRTFLOW_REMOTE_CACHE"
_DEFAULT_SIZE = "50GiB"
_DEFAULT_TIMEOUT = "15s"


def cache_root() -> Path:
    """The folder for this format of the cache; other formats live beside it and are left alone."""
    if named := os.environ.get("TRTFLOW_CACHE"):
        return Path(named).expanduser().resolve() / f"v{FORMAT}"
    from platformdirs import user_cache_path

    return user_cache_path("trtflow", appauthor=False).resolve() / f"v{FORMAT}"


def _setting[T](variable: str, default: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(os.environ.get(variable) or default)
    except ValueError as error:
        raise RecipeError(f"{variable}: {error}") from error


def size_cap() -> int:
    return _setting("TRTFLOW_CACHE_SIZE", _DEFAULT_SIZE, parse_bytes)


def remote_url(given: str | None) -> str:
    """Empty for none, which is also how a command opts out of the variable's."""
    return (os.environ.get(REMOTE_VARIABLE, "") if given is None else given).strip()


def remote_timeout() -> float:
    return _setting("TRTFLOW_REMOTE_TIMEOUT", _DEFAULT_TIMEOUT, parse_seconds)
