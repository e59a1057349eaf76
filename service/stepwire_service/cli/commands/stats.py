"""`stepwire stats`"""

import click

from stepwire_service.cli.options import Target, json_option, target_options
from stepwire_service.cli.output import print_json, print_table


@click.command("stats")
@click.argument("env", default="")
@json_option
@target_options
def command(env: str, as_json: bool, target: Target) -> None:
    """Show totals for each task, and the commonest failing actions."""
    from stepwire.records import Records

    with target.client() as client:
        statistics = Records(client).statistics(env)
    if as_json:
        print_json(statistics)
        return
    if not statistics.episodes:
        click.echo("No episode has been recorded.")
        return
    counts = ["episodes", "finished", "perfect"]
    print_table(
        ["env", "version", "task", *counts, "score", "steps", "severe cost", "other cost"],
        (
            [
                *(task.env, task.env_version, task.task or "(other configs)"),
                *(task.episodes, task.finished, task.solved),
                *(
                    f"{mean:.3f}" if task.finished else ""
                    for mean in (
                        task.mean_score,
                        task.mean_steps,
                        task.mean_severe_cost,
                        task.mean_other_cost,
                    )
                ),
            ]
            for task in statistics.tasks
        ),
        title=f"{statistics.episodes:,} episodes. Means are over those that finished.",
    )
    if failing := statistics.failing_actions:
        print_table(
            ["times", "env", "tool", "arguments or text"],
            ([action.count, action.env, action.tool, action.text] for action in failing),
            title="The commonest failing actions",
        )
