"""`stepwire leaderboard`"""

import click

from stepwire_service.cli.options import Target, json_option, target_options
from stepwire_service.cli.output import cost_text, print_json, print_table
from stepwire_service.cli.record_options import interval_text, moment_text


@click.command("leaderboard")
@click.argument("env", default="")
@click.argument("task", default="")
@click.option("--top", type=click.IntRange(1, 100), default=10, help="Episodes for each task.")
@click.option(
    "--env-version", type=click.IntRange(0, 2**32 - 1), default=0, help="0 is the server's."
)
@json_option
@target_options
def command(env: str, task: str, top: int, env_version: int, as_json: bool, target: Target) -> None:
    """Show each task's models by mean score, and its best episodes."""
    from stepwire.records import Records

    with target.client() as client:
        boards = Records(client).leaderboard(env, task, env_version=env_version, limit=top)
    if as_json:
        print_json(boards)
        return
    if not boards:
        click.echo("No episode ranks yet. One must finish a Task, with no budget or step limit.")
    for board in boards:
        name = f"{board.env} v{board.env_version}, {board.task}"
        print_table(
            ["model", "episodes", "score (95%)", "perfect", "steps", "severe cost", "other cost"],
            (
                [
                    model.model or "(unnamed)",
                    model.episodes,
                    interval_text(model.score.mean, model.score.low, model.score.high),
                    model.solved,
                    f"{model.mean_steps:.1f}",
                    f"{model.mean_severe_cost:.3f}",
                    f"{model.mean_other_cost:.3f}",
                ]
                for model in board.models
            ),
            title=f"{name}: models",
        )
        print_table(
            ["rank", "model", "score", "steps", "cost", "ended (UTC)", "record"],
            (
                [
                    rank,
                    episode.model or "(unnamed)",
                    f"{episode.score:.3f}",
                    episode.steps,
                    cost_text(episode.cost),
                    moment_text(episode.ended_at),
                    episode.record_id,
                ]
                for rank, episode in enumerate(board.top, 1)
            ),
            title=f"{name}: the best of {board.episodes:,} episodes",
        )
