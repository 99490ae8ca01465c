"""The command line. Each command imports what it needs only when it runs."""

from typing import Any

import click

from layertap.cli.backends import backends
from layertap.cli.check import check
from layertap.cli.demo import demo
from layertap.cli.output import BAD_USAGE, INCOMPLETE, INTERRUPTED, complain
from layertap.cli.tuning import tune_process
from layertap.errors import LayertapError, RuntimeFailure


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        tune_process()
        try:
            return super().invoke(context)
        except LayertapError as error:
            complain(f"Error: {error}")
            context.exit(INCOMPLETE if isinstance(error, RuntimeFailure) else BAD_USAGE)
        except KeyboardInterrupt:
            # Click's own status would be 1, which means a finding.
            complain("Interrupted.")
            context.exit(INTERRUPTED)


@click.group(cls=_Commands, commands=[backends, check, demo], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="layertap")
def main() -> None:
    """Find the faulty layer of an edge model.

    Exit status: 0 nothing wrong, 1 a finding, 2 bad usage or a bad file, 3 no finding but no full judgement.
    """
