"""Charts as shares of their width and height, so that a page can draw them at any size with its text unscaled."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

MOST_SHAPES = 12
_MOST_LABELS = 8


class Bar(NamedTuple):
    label: str
    style: str
    lengths: list[float]
    """Overlaid, longest first, each from 0 to 1."""
    text: str


class Chart(NamedTuple):
    title: str
    note: str
    groups: dict[str, list[Bar]]
    legend: Sequence[tuple[str, str]] = ()
    """Each entry's label and style."""
    kind: str = "bars"


class Dot(NamedTuple):
    """From the top left."""

    x: float
    y: float
    low: float
    high: float


class Plot(NamedTuple):
    title: str
    note: str
    columns: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    lines: dict[str, list[Dot]]
    """By style."""
    legend: Sequence[tuple[str, str]]
    kind: str = "plot"


class Histogram(NamedTuple):
    label: str
    heights: list[float]
    median: float
    ends: tuple[str, str]


class Histograms(NamedTuple):
    title: str
    note: str
    each: list[Histogram]
    legend: Sequence[tuple[str, str]] = ()
    kind: str = "histograms"


Series = Mapping[int, tuple[float, float, float]]
"""For each column that has a figure: that figure, and the low and high end of its spread."""


def _levels(highest: float) -> list[float]:
    """From 0, in at most five round steps."""
    power = 10 ** math.floor(math.log10(highest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if highest <= 5 * power * factor)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def plot(title: str, note: str, columns: Sequence[str], series: Mapping[str, Series]) -> Plot:
    levels = _levels(max(high for points in series.values() for _, _, high in points.values()) or 1)
    places = [(index + 0.5) / len(columns) for index in range(len(columns))]
    styles = dict(zip(series, ("first", "second", "third"), strict=False))
    lines = {
        styles[name]: [Dot(places[at], *(1 - value / levels[-1] for value in values)) for at, values in points.items()]
        for name, points in series.items()
    }
    labelled = list(zip(places, columns, strict=True))[:: math.ceil(len(columns) / _MOST_LABELS)]
    marks = [
        (1 - level / levels[-1], f"{level / 1e3:,g}k" if levels[-1] >= 1e4 and level else f"{level:,g}")
        for level in levels
    ]
    return Plot(title, note, labelled, marks, lines, list(styles.items()) if len(series) > 1 else [])
