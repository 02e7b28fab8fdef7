"""A folder of images, resized, cropped and normalized as the recipe says."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from trtflow.accuracy.array_files import in_natural_order
from trtflow.errors import RecipeError, summary_of
from trtflow.signature import Json, Tensor, describe_shape
from trtflow.usercode.sightings import depend_on

if TYPE_CHECKING:
    from trtflow.graph.preprocessing import Step

_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ARITHMETIC: dict[str, np.ufunc] = {"Mul": np.multiply, "Div": np.divide, "Add": np.add, "Sub": np.subtract}


def find(folder: Path) -> list[Path]:
    """Subfolders included, as in a data set with a folder for each class."""
    found = []
    for entry in in_natural_order(folder) if folder.is_dir() else ():
        found += [entry] if entry.suffix.lower() in _SUFFIXES and entry.is_file() else find(entry)
    return found


def channel_axis(tensor: Tensor) -> int:
    """Counted from the end: -3 for NCHW, -1 for NHWC."""
    for axis in (-3, -1):
        if len(tensor.shape) in (3, 4) and tensor.shape[axis] in _MODES:
            return axis
    shape = describe_shape(tensor.shape)
    raise RecipeError(f"images do not fit `{tensor.name}`, {shape}: it needs 1, 3 or 4 channels", key="data")


def _sized(image: Image.Image, data: Json, fixed: Sequence[int | str]) -> NDArray[Any]:
    resize, crop = data["resize"], data["crop"]
    if not resize and not crop and all(isinstance(size, int) for size in fixed):
        resize = fixed
    if resize and len(resize) == 1:
        resize = [int(resize[0] * side / min(image.size)) for side in (image.height, image.width)]
    if resize:
        image = image.resize((resize[1], resize[0]), Image.Resampling.BILINEAR)
    if crop:
        height, width = crop[0], crop[-1]
        top, left = round((image.height - height) / 2), round((image.width - width) / 2)
        image = image.crop((left, top, left + width, top + height))
    return np.asarray(image)


def preprocessing(data: Json, tensor: Tensor) -> list[Step]:
    """From decoded pixels to the model's values. Both `apply` and the graph follow these steps."""
    channels = int(tensor.shape[channel_axis(tensor)])
    steps: list[Step] = []
    if data["channels"] == "bgr" and channels > 1:
        steps.append(("Gather", np.array([2, 1, 0, 3][:channels], np.int64)))
    if np.dtype(tensor.dtype).kind == "f" or data["scale"] is not None:
        steps.append(("Mul", np.array([1 / 255 if data["scale"] is None else data["scale"]], np.float32)))
    for key, operator in (("mean", "Sub"), ("std", "Div")) if data["normalize"] else ():
        values = np.array(data["normalize"][key], np.float32)
        if len(values) not in (1, channels):
            message = f"has {len(values)} values, but `{tensor.name}` has {channels} channels"
            raise RecipeError(message, key=f"data.normalize.{key}")
        steps.append((operator, values))
    return steps


def apply(steps: Sequence[Step], pixels: NDArray[Any]) -> NDArray[Any]:
    """With the channels last."""
    for operator, operand in steps:
        pixels = pixels[..., operand] if operator == "Gather" else _ARITHMETIC[operator](pixels, operand)
    return pixels


def read(files: Sequence[Path], data: Json, tensors: Sequence[Tensor], labels: str | None) -> Iterator[dict[str, Any]]:
    if len(tensors) != 1:
        raise RecipeError("images feed a model with one input; for more, yield dicts from a function", key="data")
    tensor = tensors[0]
    axis, steps = channel_axis(tensor), preprocessing(data, tensor)
    folder_of = {file: file.parent.relative_to(data["path"]).parts[:1] for file in files}
    classes = sorted(set(folder_of.values()))
    if labels and () in classes:
        raise RecipeError("images get their labels from a subfolder for each class", key="validate.task.labels")
    for file in files:
        depend_on(file)
        try:
            with Image.open(file) as opened:
                image = ImageOps.exif_transpose(opened)
                if image.mode.startswith("I;16"):
                    # Pillow's own conversion clips 16-bit values to white.
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                image = image.convert(_MODES[int(tensor.shape[axis])])
        except (OSError, Image.DecompressionBombError) as error:
            raise RecipeError(f"{file.name} is not a readable image ({summary_of(error)})", key="data") from error
        pixels = np.atleast_3d(_sized(image, data, tensor.shape[-2:] if axis == -3 else tensor.shape[-3:-1]))
        label = {labels: np.array(bisect.bisect_left(classes, folder_of[file]))} if labels else {}
        yield label | {tensor.name: np.moveaxis(apply(steps, pixels), -1, axis)}
