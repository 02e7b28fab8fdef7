"""From a YAML recipe to a validated, benchmarked TensorRT engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trtflow.errors import EngineError, InputError, MachineError, RecipeError, StageError, TrtflowError
from trtflow.version import __version__

if TYPE_CHECKING:
    from trtflow.bundles.benching import bench
    from trtflow.bundles.loading import Engine
    from trtflow.bundles.verifying import verify
    from trtflow.lockfile.diffing import diff
    from trtflow.pipeline.apply import apply
    from trtflow.pipeline.locking import lock
    from trtflow.pipeline.planning import plan
    from trtflow.pipeline.result import Result
    from trtflow.recipe.loading import Recipe, load_recipe
    from trtflow.search.tuning import tune

__all__ = [
    "Engine",
    "EngineError",
    "InputError",
    "MachineError",
    "Recipe",
    "RecipeError",
    "Result",
    "StageError",
    "TrtflowError",
    "__version__",
    "apply",
    "bench",
    "diff",
    "load_recipe",
    "lock",
    "plan",
    "tune",
    "verify",
]

# Imported on first use: the command and each worker pay only for what they need.
_DEFERRED = {
    "Engine": "bundles.loading",
    "Recipe": "recipe.loading",
    "Result": "pipeline.result",
    "apply": "pipeline.apply",
    "bench": "bundles.benching",
    "diff": "lockfile.diffing",
    "load_recipe": "recipe.loading",
    "lock": "pipeline.locking",
    "plan": "pipeline.planning",
    "tune": "search.tuning",
    "verify": "bundles.verifying",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFERRED:
        raise AttributeError(f"module 'trtflow' has no attribute {name!r}")
    return getattr(import_module(f"trtflow.{_DEFERRED[name]}"), name)
