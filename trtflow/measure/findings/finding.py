from typing import NamedTuple

from trtflow.signature import Json, describe_sizes


class Finding(NamedTuple):
    text: str
    evidence: str
    advice: str
    """The change to try."""


def at(row: Json) -> str:
    return f"at {describe_sizes(row['sizes'])}" if row["sizes"] else "at its fixed shape"
