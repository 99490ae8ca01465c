"""`layertap header`."""

import click

from layertap.base.files import check_writable
from layertap.cli.output import say
from layertap.report.text import plain


@click.command()
@click.option("-o", "--output", default="layertap.h", show_default=True, metavar="PATH", help="The file to write.")
def header(output: str) -> None:
    """Write the C header that logs tensors from firmware."""
    from layertap.commands.header import write_header

    check_writable(output)
    write_header(output)
    say(f"Wrote {plain(output)}. Its first lines say how to use it, from C or with TFLite Micro.")
    say("Save the console, then: layertap check MODEL --observed console.log")
