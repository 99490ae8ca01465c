"""Choosing among the edits that leave every type as it is, and so cost no speed."""

from collections.abc import Iterator, Mapping

from layertap.quantization.means.ranges import better_ranges
from layertap.quantization.means.smoothing import smoothings
from layertap.quantization.means.weights import better_constants
from layertap.quantization.scheme import Edit, Scheme
from layertap.quantization.sites import ConstantSite, RangeSite, Site
from layertap.quantization.study import Study

#: An edit may leave this share of its site's harm.
_MAY_LEAVE = 0.7
#: A plainer edit is taken if it leaves at most this many times the best one's harm, or no more than `SLIGHT`.
_NEARLY = 1.5
#: A harm that is not worth an edit: a fiftieth of the noise that the goal allows.
SLIGHT = 0.02


def _candidates(study: Study, scheme: Scheme, site: Site) -> Iterator[Edit]:
    """The plainest first."""
    if isinstance(site, ConstantSite):
        yield from better_constants(study.anatomy, site)
    elif isinstance(site, RangeSite):
        yield from better_ranges(study, scheme, site.group)
        yield from smoothings(study, scheme, site.group)


def best_free_edit(
    study: Study, scheme: Scheme, site: Site, harms: Mapping[Site, float], may_leave: float = _MAY_LEAVE
) -> Edit | None:
    """`harms` are those under `scheme`. None if no edit helps."""
    left: dict[Edit, float] = {}
    for edit in _candidates(study, scheme, site):
        affected = study.affected(edit)
        # What it does to the sites around counts for it or against it.
        others = sum(harms[each] for each in affected if each != site)
        left[edit] = study.joint_harm(affected, scheme | edit.scheme) - others
        if left[edit] + others <= SLIGHT:
            break
    best = min(left.values(), default=harms[site])
    good_enough = min(max(best + (_NEARLY - 1) * abs(best), SLIGHT), may_leave * harms[site])
    return next((edit for edit, harm in left.items() if harm <= good_enough), None)
