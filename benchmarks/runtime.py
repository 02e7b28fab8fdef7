"""Whether `trtflow.Engine` and Polygraphy's runner give the same outputs on the same plan.

python benchmarks/runtime.py out/bert-base/fp16 [more variant folders]
"""

import json
import sys
from pathlib import Path

import numpy as np
from engines import settled_runner
from harness import heading, row

import trtflow
from trtflow.accuracy.generated import generate
from trtflow.engine.backends import point_polygraphy_at
from trtflow.signature import Signature, corners, describe_sizes, distinct


def compare(folder):
    """On profile 0, which is the one that Polygraphy's runner uses."""
    manifest = json.loads((folder / "manifest.json").read_text())
    point_polygraphy_at(manifest["backend"])
    profile = {name: list(bounds.values()) for name, bounds in manifest["profiles"][0].items()}
    cases = [(sizes, generate(Signature.from_json(manifest), sizes)) for sizes in distinct(corners(profile))]
    with trtflow.Engine.load(folder) as engine:
        for _, inputs in cases:
            engine.warm_up(inputs, profile=0)
        with settled_runner(engine, folder / "model.plan") as runner:
            for sizes, inputs in cases:
                ours, theirs = engine.run(inputs, profile=0), runner.infer(inputs)
                apart = max(np.linalg.norm(ours[name] - theirs[name]) / np.linalg.norm(theirs[name]) for name in ours)
                row(manifest["name"], manifest["variant"], describe_sizes(sizes), f"{apart:.1e}")


if __name__ == "__main__":
    heading("model", "variant", "shape", "relative L2 apart")
    for argument in sys.argv[1:]:
        compare(Path(argument))
