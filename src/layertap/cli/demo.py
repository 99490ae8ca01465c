"""`layertap demo`."""

import itertools
import os
import tempfile
from pathlib import Path

import click

from layertap.base.files import check_writable, write_new, writing
from layertap.cli.output import FINE, INCOMPLETE, say, write
from layertap.report.text import plain


@click.command()
@click.option("--html", metavar="PATH", help="Where to write the page. Default: a new layertap-demo.html here.")
def demo(html: str | None) -> None:
    """Check a small built-in model: once healthy, once with a fault."""
    from layertap.commands import demo as example
    from layertap.report.terminal.check import render

    if html:
        check_writable(html)
    healthy = example.healthy_run()
    say(click.style("1. A healthy runtime\n", bold=True))
    say(render(healthy))
    faulty, story = example.faulty_run()
    say(click.style(f"\n2. {story}\n", bold=True))
    say(render(faulty))
    say(f"\nThe same as a page: {plain(_save(faulty.to_html(), html))}")
    say("Now try your own: layertap check model.tflite -i photo.jpg -b xnnpack")
    raise click.exceptions.Exit(FINE if (healthy.verdict, faulty.verdict) == ("ok", "fault") else INCOMPLETE)


def _save(page: str, path: str | None) -> str:
    if path:
        write(path, page)
        return path
    folder = Path() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
    names = (f"layertap-demo{f'-{n}' * (n > 1)}.html" for n in itertools.count(1))
    with writing(folder):
        return str(write_new(folder, names, lambda stream: stream.write(page.encode())))
