"""The search for the cheapest edits that bring a quantized model to its goal."""

import itertools
import math
from collections.abc import Sequence

from layertap.quantization.ladder import Ladder
from layertap.quantization.means.free import SLIGHT, best_free_edit
from layertap.quantization.means.masks import masks, shrunk
from layertap.quantization.means.widening import Widening
from layertap.quantization.scheme import Edit, Scheme, applied
from layertap.quantization.sites import ConstantSite, RangeSite, Site
from layertap.quantization.study import Study

#: Where less than this share of the allowed noise is left without them, even free edits are not made.
_AMPLE = 0.25
#: Programs depend on the scale of an input or output. It changes only if it makes this share of the allowed noise.
_FORCES_INTERFACE = 0.5


class Mending:
    """First come the edits that cost nothing, wherever they help. Then come more bits, for the fewest layers."""

    def __init__(self, study: Study, integer_only: bool) -> None:
        self._study, self._integer_only = study, integer_only
        #: Each site's harm, with the free edits.
        self.harms: dict[Site, float] = {}
        self._noises: dict[tuple[Edit, ...], float] = {(): study.excess(study.shipped)}
        self._free = self._confirmed(self._free_edits())
        self._ladder: Ladder[Edit] | None = None
        self._gains: list[float] = []

    def _noise(self, edits: Sequence[Edit]) -> float:
        if tuple(edits) not in self._noises:
            self._noises[tuple(edits)] = self._study.excess(self._study.trial(applied(edits)))
        return self._noises[tuple(edits)]

    def _free_edits(self) -> list[Edit]:
        study, edits = self._study, list[Edit]()
        for mask in masks(study):
            edit = shrunk(study, mask)
            if edit and study.joint_harm(map(RangeSite, edit.scheme.ranges), Scheme()) > SLIGHT:
                edits.append(edit)
        scheme = applied(edits)
        self.harms = study.harms(study.sites, scheme, SLIGHT)
        for site in sorted(self.harms, key=lambda site: (_turn(site), -self.harms[site])):
            is_interface = isinstance(site, RangeSite) and site.group.interface
            if self.harms[site] > (_FORCES_INTERFACE if is_interface else SLIGHT) and (
                edit := best_free_edit(study, scheme, site, self.harms)
            ):
                edits.append(edit)
                scheme |= edit.scheme
                self.harms |= study.harms(study.affected(edit), scheme, SLIGHT)
        return edits

    def _confirmed(self, edits: list[Edit]) -> list[Edit]:
        """Those that the real runtime bears out. One that it refuses goes, and so does one that makes things worse."""
        shipped = self._noise([])
        # While other faults ruin the output, an edit moves its noise up or down by chance.
        ruined = 10 ** (self._study.goal_db / 10) / 2
        if self._noise(edits) <= (4 * shipped if shipped > ruined else shipped) and self._noise(edits) < math.inf:
            return edits
        kept, least = list[Edit](), shipped
        for edit in edits:
            if (noise := self._noise([*kept, edit])) < least:
                kept, least = [*kept, edit], noise
        self.harms = self._study.harms(self._study.sites, applied(kept), SLIGHT)
        return kept

    def edits(self, aim: float) -> tuple[list[Edit], float]:
        """Those that leave at most `aim` times the noise that the goal allows, or that come nearest, and that noise."""
        if self._noise(self._free) <= aim:
            enough = max(_AMPLE * aim, self._noise(self._free))
            edits = Ladder(self._free, self._noise).fewest(enough, len(self._free))
            return edits, self._noise(edits)
        if self._ladder is None:
            ranked = Widening(self._study, applied(self._free), self.harms, self._integer_only).ranked()
            self._ladder = Ladder([edit for edit, _ in ranked], lambda edits: self._noise([*self._free, *edits]))
            self._gains = list(itertools.accumulate(gain for _, gain in ranked))
        needed = sum(self.harms.values()) - aim
        guess = 1 + sum(gain < needed for gain in self._gains)
        edits = [*self._free, *self._ladder.fewest(aim, guess)]
        return _standing(edits), self._noise(edits)

    @property
    def refused(self) -> list[Edit]:
        return self._ladder.refused if self._ladder else []


def _turn(site: Site) -> int:
    """A new range has the biases around it quantized again, and would take the credit for mending a wrong one."""
    if isinstance(site, ConstantSite):
        return 0 if site.kind == "bias" else 2
    return 1


def _standing(edits: list[Edit]) -> list[Edit]:
    """Without those that a later one replaces."""

    def is_replaced(edit: Edit, later: Edit) -> bool:
        ours, theirs = edit.scheme, later.scheme
        if edit.kind == "range":
            (group,) = ours.ranges
            return group in theirs.wide and not (theirs.narrow_for_products[group] or group.interface)
        if edit.kind in ("mask", "smoothing"):
            return False
        if ours.wide:
            return ours.wide.keys() == theirs.wide.keys()
        return later.kind == "float" and ours.edited_units == theirs.edited_units

    return [edit for at, edit in enumerate(edits) if not any(is_replaced(edit, later) for later in edits[at + 1 :])]
