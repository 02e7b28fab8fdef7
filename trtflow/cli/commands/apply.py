import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trtflow.cli import options
from trtflow.cli.several import for_each
from trtflow.errors import RecipeError, WrongRecipeError

if TYPE_CHECKING:
    from trtflow.pipeline.result import Result


def _folders(recipes: Sequence[str], out: str | None, overrides: Sequence[str]) -> dict[str, Path]:
    """With several recipes, `--out` holds a folder for each."""
    from trtflow.pipeline.apply import output_folder
    from trtflow.recipe.loading import load_recipe

    folders: dict[str, Path] = {}
    for recipe in recipes:
        name = Path(recipe).stem
        # One that does not load says so in its turn.
        with contextlib.suppress(RecipeError):
            try:
                name = load_recipe(recipe, overrides).name
            except WrongRecipeError as error:
                name = error.name
        folder = output_folder(out and os.path.join(out, name), Path(recipe).parent, name)
        if other := next((other for other, taken in folders.items() if taken == folder), None):
            raise RecipeError(f"{other} and {recipe} would both publish to {folder}; give each a `name` of its own")
        folders[recipe] = folder
    return folders


@click.command()
@options.recipes
@click.option("--out", metavar="DIR", help="The output folder. Default: out/<name> beside the recipe.")
@options.as_json
@options.set_
@options.variant
@options.device
@options.until
@options.force
@options.locked
@click.option("--allow-unverified", is_flag=True, help="Publish an engine that no GPU has run.")
@click.option(
    "--archive", metavar="FILE", help="With --until: packs those stages, for `apply FILE` on another machine."
)
@options.remote_cache
@click.option("--push", is_flag=True, help="Also write to the remote cache.")
@click.option("--push-data", is_flag=True, help="As --push, with your samples, the outputs on them, and the logs.")
@click.option("--ray", metavar="ADDRESS", help="Run the stages on this Ray cluster, the recipes side by side.")
@options.verbose
@click.pass_context
def apply(ctx: click.Context, /, recipes: tuple[str, ...], out: str | None, as_json: bool, **given: Any) -> None:
    """Export, check, build, validate and benchmark the model of each RECIPE."""
    from trtflow.cli.progress import observing
    from trtflow.cli.summary import print_summary
    from trtflow.pipeline.replay.receipts import replayed_or

    recipes = tuple(dict.fromkeys(recipes))
    if given["archive"] and len(recipes) > 1:
        raise RecipeError("--archive holds one recipe; give each its own command")
    folders = _folders(recipes, out, given["set"]) if len(recipes) > 1 and not given["until"] else {}

    def run_alone(recipe: str) -> "Result":
        chosen: dict[str, Any] = given | {"recipe": recipe, "out": folders.get(recipe, out)}

        def in_full() -> "Result":
            from trtflow.pipeline.apply import apply as apply_recipe

            return apply_recipe(observer=observer, **chosen)

        with observing(verbose=ctx.meta["verbose"]) as observer:
            # A second recipe would build on what the process has read for the first.
            return replayed_or(in_full, chosen, observer) if len(recipes) == 1 else in_full()

    finished = {}
    if given["ray"] and len(recipes) > 1:
        from trtflow.pipeline.cluster.together import apply_together

        with observing(verbose=ctx.meta["verbose"]) as observer:
            finished = apply_together({recipe: folders.get(recipe) for recipe in recipes}, observer, **given)

    def run(recipe: str) -> tuple[Any, int]:
        result = finished[recipe].result() if finished else run_alone(recipe)
        print_summary(result)
        return result.to_json(), result.exit_code

    for_each(recipes, run, as_json=as_json)
