"""What results carry beyond their JSON, to be drawn from."""

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from layertap.commands.outline import Block
    from layertap.judging.maps import View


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
