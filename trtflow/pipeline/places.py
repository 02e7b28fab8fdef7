"""Where a file that a stage once read lies today: the project may have moved, or be a clone on another machine."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from trtflow.recipe.spelling import ELSEWHERE
from trtflow.signature import Json
from trtflow.store.files import absolute
from trtflow.store.hub import hub_cache

if TYPE_CHECKING:
    from trtflow.recipe.loading import Recipe

RECIPE, HUB = ".", "<hub>"
HOME = "<home>"
"""Libraries keep downloads there. It holds much else besides, so it suggests a place for a file and names none."""
Anchors = Mapping[str, str]
"""The folders that other paths hang from: the recipe's, the hub's cache, and each `${VAR}` that names one."""


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def relative(path: str, folder: str) -> str:
    """Keeps a `..` that follows a link."""
    return (
        path.removeprefix(os.path.join(folder, ""))
        if path.startswith(folder + os.sep)
        else os.path.relpath(path, folder)
    )


def _home_of(path: str, anchors: Anchors) -> str | None:
    around = [label for label, folder in anchors.items() if label != HOME and _is_within(path, folder)]
    return max(around, key=lambda label: len(anchors[label]), default=None)


class Places:
    def __init__(self, recipe: Recipe) -> None:
        self._named = recipe.named_folders
        self.folder = os.path.realpath(recipe.folder)
        self.anchors = {RECIPE: self.folder, HUB: hub_cache(), HOME: os.path.expanduser("~")} | self._named
        self.variables = recipe.variables

    def is_in_the_project(self, path: str) -> bool:
        return _home_of(path, self.anchors) not in (None, HUB)

    def today(self, name: str, then: Anchors) -> tuple[str | None, list[str]]:
        """The place that must still hold what was read, and those that must if they hold anything.

        Code may have got an absolute path from its own location or have it written in, so both readings are held to.
        """
        if not os.path.isabs(name):
            return absolute(os.path.join(self.folder, name)), []
        twins = {
            label: absolute(os.path.join(self.anchors[label], relative(name, folder)))
            for label, folder in then.items()
            if self.anchors.get(label, folder) != folder and Path(name).anchor == Path(folder).anchor
            if label != HOME or _is_within(name, folder)
        }
        home = _home_of(name, then)
        return home and twins.pop(home, name), [name, *twins.values()]

    def portable(self, path: str) -> str:
        """A name that says nothing of this machine."""
        if (home := _home_of(path, self.anchors)) is None:
            return f"{ELSEWHERE}/{Path(path).name}"
        return (Path(home) / relative(path, self.anchors[home])).as_posix()

    def find(self, portable: str) -> str | None:
        """The reverse, where a name tells that much."""
        label, _, rest = portable.partition("/")
        if label in (HUB, ELSEWHERE) or (label not in self._named and "${" in portable):
            return None
        return absolute(
            os.path.join(self._named[label], rest) if label in self._named else os.path.join(self.folder, portable)
        )

    def unexpanded(self, value: Json) -> Json:
        """Settings with `${VAR}` put back at the start of their paths. What it leads to is checked by `today`."""
        if isinstance(value, dict):
            return {key: self.unexpanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.unexpanded, value))
        if isinstance(value, str) and ".." not in value and (label := _home_of(value, self._named)):
            return label + value.removeprefix(self._named[label])
        return value
