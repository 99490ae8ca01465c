"""`layertap demo`."""

import click

from layertap.cli.output import FINE, INCOMPLETE, say


@click.command()
def demo() -> None:
    """Check a small built-in model: once healthy, once with a fault."""
    from layertap.analysis import demo as example
    from layertap.report.check_terminal import render

    healthy = example.healthy_run()
    say(click.style("1. A healthy runtime\n", bold=True))
    say(render(healthy))
    faulty, story = example.faulty_run()
    say(click.style(f"\n2. {story}\n", bold=True))
    say(render(faulty))
    say("\nNow try your own: layertap check model.tflite -i photo.jpg -b xnnpack")
    raise click.exceptions.Exit(FINE if (healthy.verdict, faulty.verdict) == ("ok", "fault") else INCOMPLETE)
