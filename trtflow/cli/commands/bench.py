import json
import sys
from typing import Any

import click

from trtflow.cli import options


def _pairs(ctx: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> dict[str, str]:
    pairs = [entry.rpartition("=") for entry in typed]
    for entry, (name, _, value) in zip(typed, pairs, strict=True):
        if not (name and value):
            raise click.BadParameter(f"`{entry}` is not of the form {option.metavar}")
    return {name.strip(): value for name, _, value in pairs}


@click.command()
@click.argument("plan")
@click.option("--out", metavar="DIR", help="For result.json and report.html. Default: out/<name>-bench.")
@options.as_json
@click.option("--probes", multiple=True, metavar="NAMES", help="Slower measurements, as in memory,layers; or all.")
@click.option("--shapes", multiple=True, callback=_pairs, metavar="DIMENSION=SIZES", help="As in batch=1,8,32.")
@click.option("--duration", metavar="TIME", help="How long each figure is measured for. Default: 500ms.")
@click.option("--pauses", metavar="TIMES", help="For the idle probe. Default: 10ms,100ms,1s,15s.")
@click.option("--pause-repeats", type=int, metavar="N", help="The fewest times that each pause is waited. Default: 2.")
@click.option("--budget", multiple=True, callback=_pairs, metavar="NAME=LIMIT", help="Exit 1 beyond it, as in p99=5ms.")
@options.device
@options.plugins
@options.allow_host_code
@options.verbose
@click.pass_context
def bench(ctx: click.Context, /, plan: str, as_json: bool, **given: Any) -> None:
    """Benchmark and explain PLAN: any TensorRT engine, or a variant's folder."""
    from trtflow.bundles.benching import bench as bench_plan
    from trtflow.cli.progress import observing
    from trtflow.cli.summary import print_summary

    with observing(verbose=ctx.meta["verbose"]) as observer:
        result = bench_plan(plan, observer=observer, **given)
    print_summary(result)
    if as_json:
        click.echo(json.dumps(result.to_json(), indent=1))
    sys.exit(result.exit_code)
