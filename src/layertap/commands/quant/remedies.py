"""What to do about a finding. Nothing is advised that has not been tried, and seen to help."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from layertap.quantization.diagnosis import Diagnosis
from layertap.quantization.means.free import best_free_edit
from layertap.quantization.means.masks import Mask, shrunk
from layertap.quantization.means.widening import Widening
from layertap.quantization.scheme import Edit, Scheme, applied
from layertap.quantization.sites import Float16Site, RangeSite, Site, tensors_of
from layertap.quantization.study import Study

#: A remedy leaves at most this share of its suspect's harm, and the really edited model this share of its noise.
_LEFT_ALONE, _LEFT_REALLY = 0.5, 0.9


@dataclass(frozen=True)
class Remedy:
    words: str
    #: None for a change that is made in the source model.
    edit: Edit | None = None


def remedy_for_mask(study: Study, mask: Mask, harm: float) -> Remedy | None:
    edit = shrunk(study, mask)
    if edit and study.joint_harm(map(RangeSite, edit.scheme.ranges), edit.scheme) <= _LEFT_ALONE * harm:
        return Remedy(edit.order, edit)
    return None


def remedy_for(study: Study, site: Site, harm: float, diagnosis: Diagnosis) -> Remedy | None:
    """The cheapest that takes most of the harm away."""
    if diagnosis.advice and study.harm.of(diagnosis.advice[1]) <= _LEFT_ALONE * harm:
        return Remedy(diagnosis.advice[0])
    if isinstance(site, Float16Site) or tensors_of(site)[0].dtype == "float16":
        return Remedy("Keep it in float32, as `layertap fix TWIN --fp16` does.")
    harms = _Measured(study, {site: harm})
    edit = best_free_edit(study, Scheme(), site, harms, _LEFT_ALONE)
    if edit is None:
        offers = Widening(study, Scheme(), harms, integer_only=False).offers(site)
        edit = next((offer.edit for offer in offers if offer.harm <= _LEFT_ALONE * harm), None)
    return Remedy(edit.order, edit) if edit else None


class _Measured(dict[Site, float]):
    """The harms of the model as it was shipped, each measured when it is first asked for."""

    def __init__(self, study: Study, known: dict[Site, float]) -> None:
        super().__init__(known)
        self._study = study

    def __missing__(self, site: Site) -> float:
        return self.setdefault(site, self._study.joint_harm([site], Scheme()))


def confirmed(study: Study, remedies: Sequence[Remedy | None]) -> list[Remedy | None]:
    """Without those that the really edited model doesn't bear out.

    They are tried together first, since with several faults no single remedy shows at the outputs.
    """

    def helps(edits: Sequence[Edit]) -> bool:
        noise = study.excess(study.trial(applied(edits)))
        return noise < math.inf and noise <= _LEFT_REALLY * study.excess(study.shipped)

    edits = [remedy.edit for remedy in remedies if remedy and remedy.edit]
    if not edits or helps(edits):
        return list(remedies)
    useless = {edit for edit in edits if len(edits) == 1 or not helps([edit])}
    return [None if remedy and remedy.edit in useless else remedy for remedy in remedies]
