"""The layers of a `quant` result as CSV."""

import csv
import dataclasses
import io

from layertap.report.text import plain
from layertap.results.quant import LayerLoss, QuantResult


def _cell(value: object) -> object:
    if isinstance(value, list):
        return _cell(value[0])
    if isinstance(value, str):
        # A spreadsheet would run such a name as a formula.
        return "'" * value.lstrip().startswith(tuple("=+-@")) + plain(value)
    return value


def as_csv(result: QuantResult) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = [
        each.name for each in dataclasses.fields(LayerLoss) if each.name not in ("range", "data_range", "histogram")
    ]
    writer.writerow([*columns, "range_low", "range_high", "data_low", "data_high"])
    for row in result.layers:
        ends = [end for pair in (row.range, row.data_range) for end in pair or (None, None)]
        writer.writerow([*(_cell(getattr(row, name)) for name in columns), *ends])
    return text.getvalue()
