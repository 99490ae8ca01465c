"""The command line. Each command imports what it needs only when it runs."""

import contextlib
import os
import sys
import warnings
from typing import Any

import click

from layertap.base.errors import LayertapError, LayertapWarning, LinkError, RuntimeFailure
from layertap.base.version import __version__
from layertap.cli.backends import backends
from layertap.cli.check import check
from layertap.cli.compare import compare
from layertap.cli.convert import convert
from layertap.cli.demo import demo
from layertap.cli.diff import diff
from layertap.cli.fix import fix
from layertap.cli.header import header
from layertap.cli.help import COMMANDS, write_groups
from layertap.cli.info import info
from layertap.cli.instrument import instrument
from layertap.cli.options import finished
from layertap.cli.output import BAD_USAGE, CLOSED_PIPE, INCOMPLETE, INTERRUPTED, OUR_BUG, complain
from layertap.cli.quant import quant
from layertap.cli.reduce import reduce
from layertap.cli.run import run
from layertap.cli.signals import handle_signals
from layertap.cli.sweep import sweep
from layertap.cli.tuning import tune_process


class _Commands(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {name: (name, command.get_short_help_str(200)) for name, command in self.commands.items()}
        write_groups(formatter, rows, COMMANDS, "Commands")

    def invoke(self, context: click.Context) -> Any:
        tune_process()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", LayertapWarning)
                warnings.showwarning = lambda message, *_: complain(f"Warning: {message}")
                return super().invoke(context)
        except BrokenPipeError:
            # The reader has seen enough, as `head` does. Nothing more can be flushed.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            context.exit(CLOSED_PIPE)
        except LayertapError as error:
            complain(f"Error: {error}")
            was_running = isinstance(error, RuntimeFailure) or (isinstance(error, LinkError) and error.was_up)
            context.exit(INCOMPLETE if was_running else BAD_USAGE)
        except MemoryError:
            complain("Error: There is not enough memory. Use a smaller input, or with check, --max-memory or --layers.")
            context.exit(INCOMPLETE)
        except OSError as error:
            complain(
                f"Error: {error.filename or 'A file or stream'} failed: {error.strerror or error}. Check its disk."
            )
            context.exit(BAD_USAGE)
        except KeyboardInterrupt:
            # Click's own status would be 1, which means a finding.
            with contextlib.suppress(OSError):
                complain("Interrupted.")
            context.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception:
            # Python's own status would be 1, too.
            import traceback

            complain(traceback.format_exc())
            complain("This is a bug in layertap, and says nothing about the model. Please report it.")
            context.exit(OUR_BUG)


@click.group(
    cls=_Commands,
    commands=[
        finished(command)
        for command in (
            backends,
            check,
            compare,
            convert,
            demo,
            diff,
            fix,
            header,
            info,
            instrument,
            quant,
            reduce,
            run,
            sweep,
        )
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Find the faulty layer of an edge model.

    Exit status: 0 nothing wrong, 1 a finding, 2 bad usage or a bad file, 3 no finding but no full judgement,
    70 a bug in layertap.
    """


def script() -> None:
    """The entry point. All is written and closed when `main` ends, and unloading NumPy is a tenth of a short run."""
    handle_signals()
    try:
        # On Windows, click would expand a pattern into several arguments, where -i takes it as one.
        main(prog_name="layertap", windows_expand_args=False)
    except SystemExit as end:
        if "loky" in sys.modules:
            # It has semaphores to remove.
            raise
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(end.code if isinstance(end.code, int) else BAD_USAGE)
