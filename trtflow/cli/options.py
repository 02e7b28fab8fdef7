"""The options that several commands take."""

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result on standard output, as JSON.")
set_ = click.option("--set", multiple=True, metavar="KEY=VALUE", help="Override a value, as in build.workspace=1GiB.")
variant = click.option("--variant", multiple=True, metavar="NAME", help="Only this variant.")
device = click.option("--device", type=click.IntRange(0), default=0, metavar="N", help="The GPU to use.")
until = click.option("--until", metavar="STAGE", help="Only this stage and what it needs; nothing is published.")
force = click.option("--force", multiple=True, metavar="STAGE", help="Run this stage even if it is cached.")
locked = click.option("--locked", is_flag=True, help="Keep to the lock file, and fail where anything has moved.")
remote_cache = click.option(
    "--remote-cache", metavar="URL", help="A team's cache to take results from. Default: TRTFLOW_REMOTE_CACHE."
)
plugins = click.option(
    "--plugin", "plugins", multiple=True, metavar="LIBRARY", help="A plugin library that the engine needs."
)
allow_host_code = click.option("--allow-host-code", is_flag=True, help="Let code inside the plan run on the CPU.")
recipes = click.argument("recipes", nargs=-1, required=True, metavar="RECIPE...")


def _note_verbose(ctx: click.Context, _: click.Parameter, verbose: bool) -> None:
    ctx.meta["verbose"] = ctx.meta.get("verbose") or verbose


verbose = click.option(
    "-v", "--verbose", is_flag=True, expose_value=False, callback=_note_verbose, help="Stream each stage's log."
)
