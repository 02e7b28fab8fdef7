"""What `apply`, `plan` and `lock` begin with: a place to run, a loaded recipe, checked options and the caches."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trtflow.errors import RecipeError, did_you_mean, disk_errors_explained
from trtflow.pipeline.observer import Observer
from trtflow.pipeline.replay import witness
from trtflow.pipeline.workers import Workers
from trtflow.signature import Json
from trtflow.stages.contract import NEEDS

if TYPE_CHECKING:
    from trtflow.pipeline.archive import Archive
    from trtflow.pipeline.cluster.nodes import Cluster
    from trtflow.pipeline.sharing import Sharing
    from trtflow.pipeline.sites import Site
    from trtflow.recipe.loading import Overrides, Recipe
    from trtflow.store.cache import Cache

AnyPath = str | os.PathLike[str]
Names = str | Iterable[str] | None
NO_LOCK_FOR_AN_ARCHIVE = (
    "a lock file goes by the project's files, which an archive lacks; use it where the archive is written"
)


@dataclass(frozen=True)
class Session:
    recipe: Recipe
    site: Site
    cache: Cache
    sharing: Sharing
    observer: Observer
    variants: list[str]
    until: str | None
    force: list[str]
    archive: Archive | None
    """Where the recipe came from one."""
    lock: Json
    """The lock file's content, for a run that is held to it."""
    warnings: list[str]


@dataclass(frozen=True)
class Share:
    """What to do with a remote cache."""

    url: str | None = None
    push: bool = False
    push_data: bool = False


def loaded(recipe: AnyPath | Recipe, overrides: Overrides) -> Recipe:
    from trtflow.recipe.loading import Recipe, load_recipe

    if not isinstance(recipe, Recipe):
        return load_recipe(recipe, overrides)
    if overrides:
        raise RecipeError("give `set` to load_recipe, or give the recipe's path here")
    return recipe


def _known(option: str, given: Names, known: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(name.lower() for name in ([given] if isinstance(given, str) else given or ())))
    for name in names:
        if name not in known:
            raise RecipeError(f"{option}: `{name}` is not known here{did_you_mean(name, known)}")
    return names


@contextlib.contextmanager
def session_for(
    recipe: AnyPath | Recipe,
    overrides: Overrides,
    observer: Observer | None,
    *,
    device: int,
    variant: Names = None,
    until: str | None = None,
    force: Names = None,
    locked: bool = False,
    share: Share,
    ray: str | Cluster | None = None,
) -> Iterator[Session]:
    if device < 0:
        raise RecipeError(f"--device: there is no GPU {device}; they count from 0")
    if device and ray:
        raise RecipeError("--device has no meaning with --ray, which chooses the GPUs; name them in build.targets")
    observer, warnings = observer or Observer(), list[str]()

    def warn(text: str) -> None:
        if text not in warnings:
            warnings.append(text)
            observer.warned(text)

    with disk_errors_explained(), contextlib.ExitStack() as stack:
        workers = stack.enter_context(contextlib.closing(Workers(device)))
        if not ray:
            # A worker looks at the machine while this process imports the rest and reads the recipe.
            workers.prepare("engine", {"describe": "machine"})
        from trtflow.lockfile.files import lock_file_of, read_lock
        from trtflow.pipeline.archive import open_archive
        from trtflow.pipeline.sharing import Sharing
        from trtflow.pipeline.sites import LocalSite
        from trtflow.store.cache import Cache
        from trtflow.store.location import cache_root

        archive = open_archive(recipe, stack)
        if archive and locked:
            raise RecipeError(NO_LOCK_FOR_AN_ARCHIVE)
        recipe = archive.recipe(overrides) if archive else loaded(recipe, overrides)
        precisions = recipe.settings.build.precision
        variants, forced = _known("--variant", variant, precisions) or precisions, _known("--force", force, NEEDS)
        last = next(iter(_known("--until", until, NEEDS)), None)
        lock = read_lock(lock_file_of(recipe.path)) if locked else None
        if python := recipe.settings.model.python:
            workers.model_python = os.path.abspath(recipe.folder / python) if "/" in python else python
        cache = stack.enter_context(Cache(cache_root()).in_use())
        if archive:
            witness.give_up()
            archive.unpack(cache)
        has_data = bool(recipe.settings.data)
        sharing = Sharing(cache, share.url, warn, push=share.push, push_data=share.push_data, has_data=has_data)
        site: Site = LocalSite(workers, recipe.folder, cache)
        if ray:
            from trtflow.pipeline.cluster.site import cluster_site

            site = stack.enter_context(cluster_site(ray, recipe, cache, warn, last))
        # Before the scratch folder goes, which its workers write to.
        stack.callback(site.stop)
        yield Session(recipe, site, cache, sharing, observer, variants, last, forced, archive, lock, warnings)
