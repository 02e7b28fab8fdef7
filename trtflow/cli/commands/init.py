import codecs
import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import click

from trtflow.errors import RecipeError

_SUFFIXES = (".onnx", ".pt", ".pth", ".pt2", ".ckpt", ".bin", ".safetensors", ".keras", ".h5")


def _source(model: str) -> tuple[str, str, str]:
    """The key under `model`, the file or id, and a factory's `:name`."""
    code, colon, function = model.rpartition(":")
    if os.path.exists(model):
        return "path", model, ""
    if colon and function.isidentifier() and (os.path.isfile(code) or not code.endswith(".py")):
        return "factory", code, f":{function}"
    looks_like_a_file = Path(model).suffix in _SUFFIXES or os.path.isdir(model.partition("/")[0])
    if model.count("/") == 1 and not looks_like_a_file:
        return "hub", model, ""
    raise RecipeError(
        f"there is no file `{model}`; name a model file or folder, file.py:function, or owner/name on the hub"
    )


def _from_recipe(place: str, out: Path) -> str:
    return Path(os.path.relpath(place, out.parent)).as_posix()


def _from_model(model: str, out: Path, trust: bool) -> str:
    from trtflow.pipeline.workers import Workers
    from trtflow.recipe.drafting import draft
    from trtflow.recipe.sections.model import Model

    key, place, function = _source(model)
    settings = Model().model_dump(by_alias=True) | {key: model, "trust": trust}
    with contextlib.closing(Workers(device=0)) as workers:
        try:
            found = workers.ask("model", {"describe": "model", "model": settings})
        except RecipeError as error:
            message = str(error).replace("`trust: true` under `model`", "--trust")
            if "custom_objects:" in message:
                message += f"\n  path: {_from_recipe(place, out)}\nStart {out.name} with those lines, and run `apply`."
            raise RecipeError(message) from error
    is_file = os.path.exists(place)
    location = _from_recipe(place, out) if is_file else place
    name = (Path(os.path.abspath(place)).stem if is_file else place.rpartition("/")[2]).lstrip(".")
    return draft(name, location + function, found, trust=trust)


def _find(path: str, out: Path) -> tuple[str, Path | None]:
    """A command's path as the recipe names it, and the file if it is there."""
    from trtflow.recipe.values import expand_variables

    is_relative = not (path.startswith(("~", "${")) or PureWindowsPath(path).anchor)
    location = _from_recipe(path, out) if is_relative else path
    with contextlib.suppress(ValueError):
        if os.path.exists(file := expand_variables(path)):
            return location, Path(file)
    return location, None


def _from_trtexec(command: str, model: str | None, out: Path) -> tuple[str, list[str]]:
    """The recipe, and the notes that it holds."""
    from trtflow.inspecting.describing import require_onnx
    from trtflow.recipe.drafting import draft_from_trtexec, note_lines
    from trtflow.trtexec.arguments import Arguments
    from trtflow.trtexec.converting import convert, model_path
    from trtflow.trtexec.network import NEEDS_THE_FILE

    arguments, network = Arguments(command), None
    path = model_path(arguments, model)
    location, file = _find(path, out)
    if file:
        from trtflow.inspecting.onnx_facts import read_network

        require_onnx(file, "a trtexec command builds from an ONNX file")
        network = read_network(file)
    elif model:
        raise RecipeError(f"there is no file `{model}`; name the ONNX file that the command builds from")
    else:
        arguments.note("--onnx", f"`{path}` is not here, so nothing was checked against it; {NEEDS_THE_FILE}")
    conversion = convert(arguments, path, network)
    plugins = [_find(library, out) for library in conversion.plugins]
    for library in (library for library, found in plugins if not found):
        arguments.note("--staticPlugins", f"`{library}` is not here; give its path under build.plugins")
    conversion = replace(conversion, plugins=[library for library, _ in plugins])
    return draft_from_trtexec(conversion, location, arguments.notes), note_lines(arguments.notes)


def _standard_input() -> str:
    content = sys.stdin.buffer.read()
    # Windows PowerShell saves a redirected log as UTF-16.
    return content.decode("utf-16" if content.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", errors="replace")


@click.command()
@click.argument("model", required=False)
@click.option("-o", "--out", type=Path, default="recipe.yaml", show_default=True, metavar="FILE", help="What to write.")
@click.option("--trust", is_flag=True, help="Let code in the model's files run.")
@click.option(
    "--from-trtexec",
    "command",
    metavar="COMMAND",
    help="Convert this trtexec command or log; - reads standard input. MODEL then replaces its --onnx.",
)
def init(model: str | None, out: Path, trust: bool, command: str | None) -> None:
    """Draft a recipe for MODEL: a file, a folder, file.py:function or a hub id."""
    if os.path.lexists(out) or not out.parent.is_dir():
        problem = "exists already" if out.parent.is_dir() else "is in a folder that does not exist"
        raise RecipeError(f"{out} {problem}; choose another file with --out")
    if command is not None:
        recipe, notes = _from_trtexec(_standard_input() if command == "-" else command, model, out)
    elif model:
        recipe, notes = _from_model(model, out, trust), []
    else:
        raise click.UsageError("name a MODEL, or give a command with --from-trtexec")
    with out.open("x", encoding="utf-8") as file:
        file.write(recipe)
    click.echo("\n".join([*notes, f"Wrote {out}. Read it, then run: trtflow apply {out}"]), err=True)
