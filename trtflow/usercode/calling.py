"""Imports `file.py:name` or `package.module:name`, and blames the user's code only for its own faults."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from trtflow.errors import RecipeError, TrtflowError, did_you_mean, summary_of
from trtflow.packages import EXTRA_OF_MODULE, missing_package
from trtflow.usercode.hooks import when_imported
from trtflow.usercode.sightings import depend_on
from trtflow.usercode.watching import is_users, roots_from_recipe


def seed_everything() -> None:
    """Makes a model without a weights file, or random data, the same in every process."""
    when_imported("random", lambda random: random.seed(0))
    when_imported("numpy.random", lambda random: random.seed(0))
    when_imported("torch", lambda torch: torch.manual_seed(0))


def make_neighbours_importable(folder: Path, *, from_recipe: bool = True) -> None:
    if from_recipe:
        roots_from_recipe.add(str(folder))
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@contextmanager
def users_fault(what: str, key: str, way_out: str = "") -> Iterator[None]:
    """Turns an exception into a recipe error that shows the user's frames and no others."""
    try:
        yield
    except (TrtflowError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        if isinstance(error, ModuleNotFoundError) and error.name in EXTRA_OF_MODULE:
            raise missing_package(error.name) from error
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if os.path.isfile(frame.filename) and is_users(os.path.abspath(frame.filename))
        ]
        trace = "".join(["\nTraceback (your code only):\n", *traceback.format_list(frames)]) if frames else ""
        raise RecipeError(f"{what} raised {summary_of(error)}{trace.rstrip()}\n{way_out}".rstrip(), key=key) from error


def _import_file(source: str) -> ModuleType:
    depend_on(source)
    file = Path(os.path.abspath(source))
    # A file inside a package is imported as part of it, so that its relative imports work.
    root, recipes_folder = file.parent, Path.cwd()
    while (root / "__init__.py").is_file() and root.name.isidentifier() and not recipes_folder.is_relative_to(root):
        root = root.parent
    make_neighbours_importable(root, from_recipe=not os.path.isabs(source))
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    parts = file.relative_to(root).with_suffix("").parts
    name = ".".join(parts)
    if len(parts) > 1:
        return importlib.import_module(name)
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(file):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def resolve(reference: str, key: str) -> Any:
    """The object that a recipe names. The working directory is the recipe's folder."""
    source, _, attribute = reference.rpartition(":")
    make_neighbours_importable(Path.cwd())
    with users_fault(f"importing {Path(source).name}", key):
        found: Any = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    for name in attribute.split("."):
        if not hasattr(found, name):
            known = [known for known in dir(found) if not known.startswith("_")]
            raise RecipeError(f"{Path(source).name} has no `{name}`{did_you_mean(name, known)}", key=key)
        found = getattr(found, name)
    return found
