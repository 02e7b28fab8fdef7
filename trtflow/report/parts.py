"""What sections are made of. Templates only lay these out, since every run pays for compiling them."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

MOST_ROWS = 200
"""Nobody reads more in one table, and a browser takes seconds over 10,000."""


class Cell(NamedTuple):
    text: str
    style: str = ""
    """CSS classes: a verdict, a stage's status, `muted`, `number`."""
    share: float | None = None
    """The length of a bar beside the text, from 0 to 1."""
    link: str | None = None


Row = Sequence[Cell | str]


class Table(NamedTuple):
    headings: list[Cell]
    rows: list[list[Cell]]
    left_out: int


class Fold(NamedTuple):
    """A line that opens to show tables."""

    title: str
    text: str
    tables: Sequence[Table] = ()
    mark: Cell | None = None
    is_open: bool = False


def table[Item](
    headings: Sequence[str], items: Sequence[Item], row: Callable[[Item], Row], numbers: Collection[str] = ()
) -> Table:
    """A row for each of the first items. `numbers` names the columns to align right; empty columns are dropped."""

    def cell(heading: str, content: Cell | str) -> Cell:
        made = Cell(content) if isinstance(content, str) else content
        return made._replace(style=f"{made.style} number".strip()) if heading in numbers else made

    rows = [[cell(*pair) for pair in zip(headings, row(item), strict=True)] for item in items[:MOST_ROWS]]
    used = [column for column in range(len(headings)) if any(cells[column].text for cells in rows)]
    return Table(
        [cell(headings[column], headings[column]) for column in used],
        [[cells[column] for column in used] for cells in rows],
        len(items) - len(rows),
    )


def listing(headings: Sequence[str], rows: Sequence[Row], numbers: Collection[str] = ()) -> Table:
    return table(headings, rows, lambda row: row, numbers)


def verdict_cell(verdict: str) -> Cell:
    return Cell(verdict, f"badge {verdict}")
