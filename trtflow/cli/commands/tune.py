import contextlib
import json
import os
import sys
from typing import Any

import click

from trtflow.cli import options


@click.command()
@click.argument("recipe")
@click.option("--objective", default="latency", metavar="WHAT", help="latency (the default), throughput or memory.")
@click.option("--time", default="5min", metavar="LIMIT", help="How long options may be built for. Default: 5min.")
@click.option("--out", metavar="FILE", help="The recipe to write. Default: RECIPE's name with .tuned.")
@click.option("--variant", metavar="NAME", help="The precision to start from. Default: the recipe's first.")
@click.option("--change-io", is_flag=True, help="Also try other types and layouts for the inputs and outputs.")
@options.as_json
@options.device
@options.verbose
@click.pass_context
def tune(ctx: click.Context, /, recipe: str, as_json: bool, **given: Any) -> None:
    """Search for a faster or smaller engine at RECIPE's benchmark shapes, and write a recipe that extends it."""
    from trtflow.cli.progress import observing
    from trtflow.search.tuning import tune as tune_recipe

    def say(*lines: str) -> None:
        click.echo("\n".join(lines), err=True)

    # Dozens of runs go on at once, so their stages show only on request.
    with observing(verbose=True) if ctx.meta["verbose"] else contextlib.nullcontext() as observer:
        tuned = tune_recipe(recipe, observer=observer, tell=say, **given)
    say("", *tuned.tables(), "")
    if tuned.file:
        say(f"Wrote {os.path.relpath(tuned.file)}. Commit it, and run `trtflow apply` on it.")
    elif tuned.exit_code:
        say("No engine passed, so no recipe was written.", *tuned.findings)
    else:
        say("Nothing was better than the recipe as it is.")
    if as_json:
        click.echo(json.dumps(tuned.to_json(), indent=1))
    sys.exit(tuned.exit_code)
