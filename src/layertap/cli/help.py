"""Commands and options in the help, grouped by task."""

from collections.abc import Mapping, Sequence

import click

COMMANDS = {
    "Find what is wrong": "check diff quant sweep demo",
    "Get past it": "fix reduce",
    "Work with a device": "header instrument compare convert",
    "Look around": "run info backends",
}
#: An option that is in none of these is its command's own, and comes first.
OPTIONS = {
    "The runtime": "backend backend-option python remote timeout observed map",
    "Inputs": "input loader samples seed signature shape layout mean std bgr stateful labels",
    "Tolerances": "strict steps atol rtol",
    "Large jobs": "max-memory jobs scheduler",
    "Dumps and timings": "debug debug-to-file dump dump-format all-layers dump-dir profile profile-json trace",
    "Reports": "json html junit csv model-explorer netron dot verbose quiet",
}
#: So few options are read at a glance.
_FEW = 8


def write_groups(
    formatter: click.HelpFormatter, rows: Mapping[str, tuple[str, str]], groups: Mapping[str, str], rest: str
) -> None:
    """`rows` go by name. Those that are in no group get the title `rest`."""
    named: dict[str, Sequence[str]] = {title: names.split() for title, names in groups.items()}
    others = [name for name in rows if not any(name in names for names in named.values())]
    for title, names in {rest: others, **named}.items():
        if shown := [rows[name] for name in names if name in rows]:
            with formatter.section(title):
                formatter.write_dl(shown)


class GroupedCommand(click.Command):
    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(context) if isinstance(each, click.Option)]
        records = ((max(each.opts, key=len), each.get_help_record(context)) for each in options)
        rows = {flag.removeprefix("--"): record for flag, record in records if record}
        write_groups(formatter, rows, OPTIONS if len(rows) > _FEW else {}, "Options")
