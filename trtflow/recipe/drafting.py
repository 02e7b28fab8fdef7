"""The short, commented recipe that `trtflow init` writes."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence

from trtflow.signature import Json, Signature, Tensor
from trtflow.trtexec.arguments import Note
from trtflow.trtexec.converting import Conversion

_PLACEHOLDER = Tensor("images", ("batch", 3, 224, 224), "float32")
_DATA = "# data: samples.npz  # real samples are better evidence than generated ones"


def _text(value: object) -> str:
    """Quoted unless it is plainly safe: a name comes from the model's file, and may be anything."""
    is_plain = re.fullmatch(r"[\w./]+(?:[-:][\w./]+)*", str(value)) and str(value).lower() != "null"
    return str(value) if is_plain else json.dumps(value, ensure_ascii=not str(value).isprintable())


def _input(tensor: Tensor) -> str:
    fields = f"shape: [{', '.join(map(_text, tensor.shape))}], dtype: {tensor.dtype}"
    if tensor.range:
        fields += f", range: [{tensor.range[0]}, {tensor.range[1]}]"
    needs_range = tensor.dtype.startswith("int") and not tensor.range and "mask" not in tensor.name
    return f"  {_text(tensor.name)}: {{{fields}}}" + (
        "  # `range: [low, high]` sets its generated values" if needs_range else ""
    )


def _profile_line(index: int, name: str, bounds: Sequence[int]) -> str:
    low, opt, high = bounds
    sizes = low if low == high else f"{{min: {low}, opt: {opt}, max: {high}}}"
    return f"    {'  ' if index else '- '}{_text(name)}: {sizes}"


def _profiles(signature: Signature) -> Iterator[str]:
    yield "  profiles:  # the sizes that the engine must take; these are guesses"
    image_sides = {size for tensor in signature.inputs if len(tensor.shape) > 3 for size in tensor.shape[1:]}
    for index, name in enumerate(signature.dimensions):
        bounds = (1, 8, 32) if name == signature.batch else (160, 224, 320) if name in image_sides else (8, 64, 128)
        yield _profile_line(index, name, bounds)


def _lines(name: str, location: str, found: Json, trust: bool) -> Iterator[str]:
    signature = Signature(tuple(map(Tensor.from_json, found["inputs"])) or (_PLACEHOLDER,))
    yield f"name: {_text(name)}"
    yield "model:"
    if found["source"] == "weights":
        yield "  factory: net.py:build  # change this to the function that builds the network"
    yield f"  {found['source']}: {_text(location)}"
    if found["source"] == "factory":
        yield "  # weights: best.pt"
    if trust:
        yield "  trust: true  # lets code in the model's files run"
    yield "inputs:" + (
        "  # guessed, since the model does not declare them: check the shapes" if found["guessed"] else ""
    )
    yield from map(_input, signature.inputs)
    yield _DATA
    yield "build:"
    yield "  precision: fp16  # or fp32, tf32; a list builds each"
    if signature.dimensions:
        yield from _profiles(signature)


def draft(name: str, location: str, found: Json, *, trust: bool) -> str:
    """`found` is what `describe_model` gave, and `location` the model's place as the recipe should name it."""
    return "\n".join(_lines(name, location, found, trust)) + "\n"


def _flow(value: Json) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_text(key)}: {_flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    return json.dumps(value) if isinstance(value, bool) else _text(value)


def note_lines(notes: Sequence[Note]) -> list[str]:
    """A note quotes the user's text, where a line break would end the comment."""
    lines = ["Not as in trtexec:"] if notes else []
    for text in map(str, notes):
        shown = text if text.isprintable() else ascii(text)[1:-1]
        lines += textwrap.wrap(shown, 116, initial_indent="  ", subsequent_indent=" " * 6, break_on_hyphens=False)
    return lines


def _converted_lines(conversion: Conversion, location: str) -> Iterator[str]:
    yield f"name: {_text(conversion.name)}"
    yield "model:"
    yield f"  path: {_text(location)}"
    if conversion.inputs:
        yield "inputs:"
    for tensor in conversion.inputs:
        fields = {"values": tensor.values} if tensor.values else {"shape": tensor.shape}
        yield f"  {_text(tensor.name)}: {_flow(fields)}"
    yield _DATA
    yield "build:"
    for key, value in (conversion.build | ({"plugins": conversion.plugins} if conversion.plugins else {})).items():
        is_default = (key, value) == ("precision", "tf32")
        yield f"  {key}: {_flow(value)}" + "  # trtexec's default: the file's own types, with TF32 on" * is_default
    if any(conversion.profiles):
        yield "  profiles:"
    for profile in conversion.profiles:
        yield from (_profile_line(index, *dimension) for index, dimension in enumerate(profile.items()))
    if conversion.benchmark != {}:
        yield f"benchmark: {_flow(conversion.benchmark)}"


def draft_from_trtexec(conversion: Conversion, location: str, notes: Sequence[Note]) -> str:
    return "\n".join([*(f"# {line}" for line in note_lines(notes)), *_converted_lines(conversion, location)]) + "\n"
