"""A difference as a table, for a terminal or for a pull request."""

import itertools
import textwrap
from collections.abc import Iterator

from trtflow.lockfile.comparing import Change, Difference
from trtflow.report.escaping import as_markdown
from trtflow.units import in_columns

_WIDEST_CELL = 44
_NOTHING = "No differences."


def _sections(difference: Difference) -> Iterator[tuple[str, Iterator[Change]]]:
    return itertools.groupby(difference.changes, lambda change: change.section)


def as_text(difference: Difference) -> str:
    rows: list[tuple[str, ...]] = [("", difference.a, difference.b, "")]
    for section, changes in _sections(difference):
        rows.append((section, "", "", ""))
        for change in changes:
            cells = [textwrap.wrap(cell, _WIDEST_CELL) for cell in (change.name, change.a, change.b)]
            note = [f"FAILED {change.note}" if change.fails else change.note]
            rows += [(f"  {name}", *rest) for name, *rest in itertools.zip_longest(*cells, note, fillvalue="")]
    lines = in_columns(rows) if difference.changes else [_NOTHING]
    return "\n".join([*lines, *(f"FAILED {reason}" for reason in difference.unjudged)])


def as_a_markdown_table(difference: Difference) -> str:
    lines = [f"| | | {as_markdown(difference.a)} | {as_markdown(difference.b)} | |", "| --- " * 5 + "|"]
    for section, changes in _sections(difference):
        for title, change in zip(itertools.chain([f"**{section}**"], itertools.repeat("")), changes, strict=False):
            name, a, b, note = map(str, map(as_markdown, (change.name, change.a, change.b, change.note)))
            lines.append(f"| {title} | {name} | {a} | {b} | {'**FAILED** ' * change.fails}{note} |")
    table = "\n".join(lines) if difference.changes else _NOTHING
    return "\n\n".join([table, *(f"**FAILED** {as_markdown(reason)}" for reason in difference.unjudged)])
