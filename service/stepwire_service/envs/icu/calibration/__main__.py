"""The calibration command."""

import json
from functools import partial

import click
from rich.console import Console
from rich.progress import Progress

from stepwire_service.envs.icu.calibration.targets import TARGETS, Row, markdown, measure

_TRIALS = {trial.__name__: trial for trial in TARGETS}


@click.command()
@click.option("--seeds", default=2000, type=click.IntRange(20), help="Paired seeds in each trial.")
@click.option("--only", multiple=True, type=click.Choice(list(_TRIALS)), help="Run this trial.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a Markdown table.")
def main(seeds: int, only: tuple[str, ...], as_json: bool) -> None:
    """Set the icu model's figures beside published ones. Exits with 1 if any row misses."""
    rows: list[Row] = []
    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        for name in only or _TRIALS:
            track = partial(progress.track, total=seeds, description=name)
            rows += measure(_TRIALS[name], seeds, track)
    if as_json:
        records = [
            {
                "quantity": row.target.quantity,
                "published": row.target.published,
                "source": f"{row.target.source}, unverified",
                "ours": row.ours,
                "tolerance": row.target.tolerance,
                "holds": row.holds,
            }
            for row in rows
        ]
        click.echo(json.dumps(records, indent=2))
    else:
        click.echo(markdown(rows))
    raise SystemExit(0 if all(row.holds for row in rows) else 1)


if __name__ == "__main__":
    main()
