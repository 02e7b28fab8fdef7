import json
import re
import sys
from collections.abc import Callable

import click

from trtflow.cli import options


def _share(ctx: click.Context, option: click.Parameter, typed: str | None) -> float | None:
    if typed is None:
        return None
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%|0", typed.strip())):
        raise click.BadParameter(f"`{typed}` is no percentage; write one with its sign, such as 5%")
    return float(match[1] or 0) / 100


def _threshold(flag: str, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(flag, callback=_share, metavar="N%", help=f"Exit 1 if {what}.")


@click.command()
@click.argument("a")
@click.argument("b")
@_threshold("--max-slowdown", "GPU time or median latency grows by more, beyond the measured noise")
@_threshold("--max-error-growth", "an output's error grows by more")
@_threshold("--max-memory-growth", "an engine's size or GPU memory grows by more")
@click.option("--markdown", is_flag=True, help="Print a table for a pull request.")
@options.as_json
def diff(a: str, b: str, markdown: bool, as_json: bool, **thresholds: float | None) -> None:
    """Show what changed from A to B. Each is an output folder, a lock file, or REVISION:LOCK_FILE in git."""
    from trtflow.lockfile.diffing import diff as find_difference
    from trtflow.lockfile.showing import as_a_markdown_table, as_text

    found = find_difference(a, b, **thresholds)
    show = as_a_markdown_table if markdown else as_text
    click.echo(json.dumps(found.to_json(), indent=1) if as_json else show(found))
    sys.exit(found.exit_code)
