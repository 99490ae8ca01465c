"""The model, inputs and name map that `compare` and `convert` may be given."""

from pathlib import Path
from typing import Any

import click

from layertap.base.errors import InputError
from layertap.cli.options import input_option, map_option, signature_option, together

model_for_dump_options = together(
    click.option("--model", metavar="MODEL", help="The model that the dumps came from."),
    signature_option,
    input_option,
    map_option,
)


def dump_context(options: dict[str, Any]) -> tuple[Any, Any, Any, list[Any]]:
    """The graph, its inputs and the map, each None if not given; and all their files."""
    from layertap import models
    from layertap.dumps.names import read_map
    from layertap.inputs import InputOptions, gather, source_files

    if options["inputs"] and not options["model"]:
        raise InputError("Inputs are of use only with the model. Add --model, or drop -i.")
    graph = models.load(options["model"], options["signature"]) if options["model"] else None
    given = gather(graph, options["inputs"], InputOptions()) if graph and options["inputs"] else None
    mapping = read_map(Path(options["map"])) if options["map"] else None
    return graph, given, mapping, [*filter(None, (options["model"], options["map"])), *source_files(options["inputs"])]
