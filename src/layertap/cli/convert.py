"""`layertap convert`."""

from typing import Any

import click

from layertap.cli.dump_context import dump_context, model_for_dump_options
from layertap.cli.help import GroupedCommand
from layertap.cli.options import dump_format_option
from layertap.cli.output import complain, say
from layertap.report.text import count, plain


@click.command(cls=GroupedCommand)
@click.argument("dump")
@click.option("-o", "--output", required=True, metavar="PATH", help="The dump to write.")
@dump_format_option
@model_for_dump_options
def convert(dump: str, output: str, dump_format: str | None, **options: Any) -> None:
    """Write a dump in another format."""
    from layertap.commands.convert import snapshots
    from layertap.dumps.writer import DumpWriter

    graph, given, mapping, sources = dump_context(options)
    found, notes = snapshots(dump, graph, given, mapping)
    DumpWriter(output, dump_format, len(found), [dump, *sources]).write(found)
    for note in notes:
        complain(note)
    say(f"Wrote {plain(output)}: {count(len(found), 'inference')} of {count(len(found[0].entries), 'tensor')}.")
