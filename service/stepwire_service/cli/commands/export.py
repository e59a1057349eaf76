"""`stepwire export`"""

import contextlib
from typing import IO, Any

import click

from stepwire import NotFoundError
from stepwire_service.cli.options import Target, target_options
from stepwire_service.cli.record_options import filter_options

_FETCHED_AT_ONCE = 32


@click.command("export")
@click.option(
    "--output",
    "-o",
    type=click.File("w", encoding="utf-8", lazy=True),
    default="-",
    help="The file to write. - is standard output.",
)
@click.option("--limit", type=click.IntRange(min=1), help="Stop after this many.")
@filter_options
@target_options
def command(output: IO[str], limit: int | None, where: dict[str, Any], target: Target) -> None:
    """Write records as JSONL, the last stored first. `stepwire verify` checks the file."""
    import asyncio

    from rich.console import Console

    from stepwire.records import AsyncRecords

    async def line_of(records: AsyncRecords, record_id: str) -> str:
        with contextlib.suppress(NotFoundError):  # Pruned or replaced since it was listed.
            return (await records.get(record_id)).to_json() + "\n"
        return ""

    async def export() -> int:
        count, token = 0, ""
        async with target.async_client() as client:
            records = AsyncRecords(client)
            while True:
                size = min(_FETCHED_AT_ONCE, limit - count) if limit else _FETCHED_AT_ONCE
                page = await records.page(size=size, token=token, **where)
                lines = await asyncio.gather(*(line_of(records, r.record_id) for r in page.records))
                output.write("".join(lines))
                count += sum(map(bool, lines))
                status.update(f"Exported {count:,}")
                if not (token := page.next_token) or count == limit:
                    return count

    with Console(stderr=True).status("Exporting") as status:
        count = asyncio.run(export())
    click.echo(f"Exported {count:,} records.", err=True)
