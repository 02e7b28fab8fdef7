"""`trtflow.Engine`: the runtime, and opening a bundle with it."""

import os
from pathlib import Path
from typing import Any, Self

from trtflow.bundles.opening import Bundle, engine_options, open_bundle
from trtflow.engine import backends, cuda, runtime
from trtflow.engine.misfits import about_the_gpu
from trtflow.errors import UnusableGpuError
from trtflow.store.manifests import MANIFEST, PLAN


class Engine(runtime.Engine):
    __doc__ = runtime.Engine.__doc__

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, rebuild: bool = True, **options: Any) -> Self:
        """Opens a plan, or a variant's engine for this GPU. Where the folder has none, it builds and checks one."""
        path = Path(path)
        folder = path if path.is_dir() else path.parent
        if not ((folder / MANIFEST).is_file() and (path.is_dir() or path.name == PLAN)):
            return cls(path / PLAN if path.is_dir() else path, **options)
        gpu = cuda.describe_device(options.get("device", 0))
        bundle = open_bundle(folder, gpu if path.is_dir() else None)
        options = engine_options(bundle, options)
        # Without golden samples nothing could vouch for another engine.
        may_rebuild = rebuild and path.is_dir() and bool(bundle.golden)
        # TensorRT-RTX loads some engines on GPUs that they were not built for, where nothing vouches for them.
        is_for_others = bool((header := bundle.header) and any(about_the_gpu(header, bundle.manifest, gpu)))
        if (options["backend"] in backends.installed() and not is_for_others) or not may_rebuild:
            try:
                return cls(bundle.plan, **options)
            except UnusableGpuError:
                if not may_rebuild:
                    raise
        return cls._rebuilt(bundle, options)

    @classmethod
    def _rebuilt(cls, bundle: Bundle, options: dict[str, Any]) -> Self:
        from trtflow.bundles.rebuilding import engine_for_this_machine
        from trtflow.bundles.workshop import workshop

        with workshop(options.get("device", 0)) as shop:
            plan, backend = engine_for_this_machine(
                bundle, shop, list(map(os.path.abspath, options.get("plugins", ())))
            )
            options |= {"backend": backend, "weights": None}
            return cls(plan, **options)
