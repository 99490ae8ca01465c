"""The parts of a result that are drawn, and not saved."""

from typing import cast

from layertap.results.drawing import Block, View


class HasView:
    # Not annotated, so that it is no field: results compare, print and save without it.
    _view = cast("View | None", None)


class Showable:
    _outline = cast("list[Block]", [])

    def to_html(self) -> str:
        """The page that `--html` writes."""
        from layertap.report.page.html import page

        return page(self)

    def _repr_html_(self) -> str:
        from layertap.report.page.html import framed

        return framed(self)
