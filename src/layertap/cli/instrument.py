"""`layertap instrument`."""

import click

from layertap.base.files import check_writable
from layertap.cli.help import GroupedCommand
from layertap.cli.options import layers_option, signature_option, size_in_bytes
from layertap.cli.output import say
from layertap.report.text import count, plain, short, table


@click.command(cls=GroupedCommand)
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="PATH", help="The model to write.")
@layers_option
@click.option(
    "--budget", callback=size_in_bytes, metavar="BYTES", help="Add at most this much output, spread over the model."
)
@signature_option
def instrument(model: str, output: str, layers: tuple[str, ...], budget: int | None, signature: str | None) -> None:
    """Write the model with its inner tensors as extra outputs."""
    from layertap import models
    from layertap.commands.instrument import instrumented

    check_writable(output, keep=[model])
    original = models.load(model, signature)
    graph, exposed = instrumented(original, layers, budget)
    models.save(graph, output)
    rows = [
        [
            str(each.position),
            str(each.layer),
            short(each.operator, 24),
            each.type,
            f"{each.bytes:,}",
            short(each.name, 44),
        ]
        for each in exposed
    ]
    added = exposed[len(original.outputs) :]
    say("\n".join(table(["output", "layer", "operator", "type", "bytes", "tensor"], rows, (0, 1, 4))))
    say(
        f"\nWrote {plain(output)} with {count(len(added), 'more output')}, of "
        f"{sum(each.bytes for each in added):,} bytes."
    )
    say(
        f"Run it on the device, save its outputs in order, then: layertap check {plain(output)} --observed "
        f"DUMP -i INPUT"
    )
