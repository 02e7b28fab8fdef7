"""The GPU memory that an engine has asked for."""

from pathlib import Path

from trtflow.engine.profiling import weight_bytes
from trtflow.engine.runtime import Engine
from trtflow.signature import Json


def footprint_of(engine: Engine, plan: Path) -> Json:
    weights = weight_bytes(engine)
    # A plan is nearly all weights.
    return {"weights": plan.stat().st_size if weights is None else weights} | engine.footprint()
