"""`stepwire envs`"""

import json

import click

from stepwire import EnvironmentInfo
from stepwire_service.cli.options import Target, json_option, target_options
from stepwire_service.cli.output import plain, print_json, print_table


@click.command("envs")
@click.argument("env", required=False)
@json_option
@target_options
def command(env: str | None, as_json: bool, target: Target) -> None:
    """List a server's environments, or describe one."""
    with target.client() as client:
        found = client.environment(env) if env else client.environments()
    if as_json:
        print_json(found)
    elif isinstance(found, EnvironmentInfo):
        _describe(found)
    else:
        print_table(
            ["name", "version", "steps", "tasks", "tools", "description"],
            (
                [
                    info.name,
                    info.version,
                    info.max_steps,
                    len(info.tasks),
                    len(info.tools),
                    info.description.partition("\n")[0],
                ]
                for info in found
            ),
        )


def _describe(info: EnvironmentInfo) -> None:
    click.echo(plain(f"{info.name}, version {info.version}\n\n{info.description}"))
    tools = [
        [tool.name, ", ".join(tool.parameters.get("properties", ())), tool.description]
        for tool in info.tools
    ]
    tasks = [[task.name, json.dumps(task.config), task.description] for task in info.tasks]
    keys = [
        [key, json.dumps(schema.get("default")), schema.get("description", "")]
        for key, schema in info.config_schema.get("properties", {}).items()
    ]
    for columns, rows in (
        (["tool", "arguments", "description"], tools),
        (["task", "config", "description"], tasks),
        (["config key", "default", "description"], keys),
    ):
        if rows:
            print_table(columns, rows)
