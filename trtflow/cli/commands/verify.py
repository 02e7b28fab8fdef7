import json
import sys
from pathlib import Path
from typing import Any

import click

from trtflow.cli import options


@click.command()
@click.argument("bundle", type=Path)
@options.as_json
@options.device
@options.plugins
@options.allow_host_code
def verify(bundle: Path, as_json: bool, **given: Any) -> None:
    """Check that BUNDLE, a variant's folder, is whole, loads on this GPU, and gives its golden outputs."""
    from trtflow.bundles.verifying import verify as verify_bundle

    found = verify_bundle(bundle, **given)
    lines = [f"{found.engine}: {found.verdict}", *found.findings]
    if found.verdict == "passed":
        worst = max(row["error"] for row in found.rows)
        lines.append(f"{len(found.rows)} comparisons on the {found.gpu['name']}; the worst error is {worst:.2g}.")
    click.echo("\n  ".join(lines), err=True)
    if as_json:
        click.echo(json.dumps(found.to_json(), indent=1))
    sys.exit(found.exit_code)
