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
    """Check a small built-in model, find a real fault, and repair it."""
    from layertap.commands import demo as example
    from layertap.report.terminal.check import render
    from layertap.report.terminal.fix import render as render_fix

    if html:
        check_writable(html)
    healthy = example.healthy_run()
    say(click.style("1. A healthy runtime\n", bold=True))
    say(render(healthy))
    faulty, story = example.faulty_run()
    say(click.style(f"\n2. {story}\n", bold=True))
    say(render(faulty))
    if html:
        write(html, faulty.to_html())
    page = html or _save(faulty.to_html().encode(), Path(), ".html")
    say(f"\nThe same as a page: {plain(page)}")
    with tempfile.TemporaryDirectory(prefix="layertap-") as scratch:
        repaired = example.repair(faulty, Path(scratch, "fixed.tflite"))
        if repaired.output:
            repaired.output = _save(Path(repaired.output).read_bytes(), Path(page).parent, ".tflite")
    say(click.style("\n3. The model, rewritten for that runtime\n", bold=True))
    say(render_fix(repaired, False))
    say("\nNow try your own: layertap check model.tflite -i photo.jpg -b xnnpack")
    went_well = (healthy.verdict, faulty.verdict, repaired.verdict) == ("ok", "fault", "fixed")
    raise click.exceptions.Exit(FINE if went_well else INCOMPLETE)


def _save(content: bytes, folder: Path, ending: str) -> str:
    """Under a name that is free."""
    folder = folder if os.access(folder, os.W_OK) else Path(tempfile.gettempdir())
    names = (f"layertap-demo{f'-{n}' * (n > 1)}{ending}" for n in itertools.count(1))
    with writing(folder):
        return str(write_new(folder, names, lambda stream: stream.write(content)))
