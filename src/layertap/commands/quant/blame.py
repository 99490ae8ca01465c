"""Findings by what each suspect alone costs the outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from layertap.commands.quant.own_loss import CAUSE_DB, OwnLoss
from layertap.commands.quant.remedies import Remedy, confirmed, remedy_for, remedy_for_mask
from layertap.dialects.quantized import FIXED_RANGE
from layertap.graph import Tensor
from layertap.quantization.diagnosis import Diagnosis, bias_follows_range, diagnose, diagnose_mask, inherits_overflow
from layertap.quantization.means.masks import Mask, groups_of, masks
from layertap.quantization.means.ranges import fitted
from layertap.quantization.outputs import as_decibels
from layertap.quantization.scheme import Scheme
from layertap.quantization.sites import ConstantSite, Float16Site, RangeSite, Site, tensors_of, units_of
from layertap.quantization.study import Study
from layertap.results.quant import GOAL_DB, LOW_DB, RUINED_DB, LayerLoss, LossFinding

#: Harms below this are only estimated: together they leave the outputs 25 dB.
_FLOOR = 0.3
#: A low own SQNR is no finding if, alone, it leaves the outputs this much.
_HARMLESS_DB = 40.0
#: Suspects with a healthy own SQNR are named if they do this share of the worst one's harm, and only so many.
_COMPARABLE, _MOST_NAMED = 0.25, 5
#: If the real outputs have this many times less noise than a suspect would give them, later layers make up for it.
_MADE_UP = 4.0


def _harm(decibels: float) -> float:
    return 10 ** ((GOAL_DB - decibels) / 10)


@dataclass(eq=False)
class _Suspect:
    sites: list[Site]
    harm: float
    mask: Mask | None = None
    own: OwnLoss | None = None


@dataclass
class Blame:
    findings: list[LossFinding]
    #: By tensor: why a low own SQNR is no finding.
    acquitted: dict[str, str]
    notes: list[str]


def blame(study: Study, own: Sequence[OwnLoss], rows: Sequence[LayerLoss], real_db: float, random: bool) -> Blame:
    """`own` are the layers with a low own SQNR and a cause for it, and `real_db` is the worst output's SQNR."""
    suspects = _suspects(study, own, is_thorough=real_db < LOW_DB)
    real = _harm(real_db)
    harmful = _harmful(study, [each for each in suspects if not (random and _is_range(each))], real)
    guilty, acquitted = list(harmful), dict[str, str]()
    for suspect in (each for each in suspects if each.own and each not in harmful):
        # Beside the real culprit, only what would itself spoil the outputs deserves a place.
        if suspect.harm < _harm(LOW_DB if harmful else _HARMLESS_DB):
            acquitted |= dict.fromkeys(_names(suspect), "it costs the outputs little")
        elif suspect.harm > _MADE_UP * real and real_db >= LOW_DB:
            acquitted |= dict.fromkeys(_names(suspect), "later layers make up for it")
        elif _clips_on_purpose(study, suspect):
            acquitted |= dict.fromkeys(_names(suspect), "a range that clips nothing costs the outputs more")
        else:
            guilty.append(suspect)
    ranges = {site.group for each in guilty for site in each.sites if isinstance(site, RangeSite)}
    follow = [each for each in guilty if bias_follows_range(study.anatomy, each.sites[0], ranges)]
    acquitted |= {name: "its bias is as coarse as its input" for each in follow for name in _names(each)}
    guilty = sorted((each for each in guilty if each not in follow), key=lambda each: -each.harm)
    diagnoses = [_diagnosis(study, each) for each in guilty]
    remedies = confirmed(study, [_remedy(study, *each) for each in zip(guilty, diagnoses, strict=True)])
    by_name = {row.tensors[0]: row for row in rows}
    findings = [_finding(study, *each, by_name) for each in zip(guilty, diagnoses, remedies, strict=True)]
    judged = {name for each in suspects if each.own for name in _names(each)}
    findings += [each.finding for each in own if each.tensor.name not in judged]
    rest = sum(each.harm for each in suspects if each not in (*guilty, *follow))
    notes = []
    if guilty and rest > 1 and real_db < LOW_DB:
        notes.append(f"The other layers together would still leave only about {GOAL_DB + as_decibels(rest):.0f} dB.")
    if suspects and not (findings or random) and real_db < LOW_DB:
        worst = _names(max(suspects, key=lambda each: each.harm))[0]
        notes.append(f"No layer is at fault, yet the outputs lose much, most by {worst!r}. Try `layertap fix`.")
    if any(remedy and remedy.edit for remedy in remedies):
        notes.append("`layertap fix` takes the same arguments and -o OUT, and writes a mended model.")
    return Blame(findings, acquitted, notes)


def _suspects(study: Study, own: Sequence[OwnLoss], is_thorough: bool) -> list[_Suspect]:
    """All sites if `is_thorough`. Otherwise those with a low own SQNR, and float16, which the CPU may not have used."""
    low = {site: each for each in reversed(own) if (site := _site_of(study, each)) in study.sites and site}
    found, masked = [], set[Site]()
    for mask in masks(study):
        sites: list[Site] = [site for group in groups_of(study, mask) if (site := RangeSite(group)) in study.sites]
        masked.update(sites)
        found.append(
            _Suspect(sites, study.joint_harm(sites, Scheme()), mask, next(filter(None, map(low.get, sites)), None))
        )
    found += [_Suspect([site], study.joint_harm([site], Scheme()), own=low[site]) for site in low if site not in masked]
    is_float16 = any(isinstance(site, Float16Site) for site in study.sites)
    others = [site for site in study.sites if site not in low and site not in masked and (is_thorough or is_float16)]
    others = [site for site in others if not inherits_overflow(study, site)]
    return found + [_Suspect([site], harm) for site, harm in study.harms(others, Scheme(), _FLOOR).items()]


def _site_of(study: Study, own: OwnLoss) -> Site | None:
    if own.finding.kind in ("weights", "bias"):
        return ConstantSite(study.anatomy.maker[own.tensor], "bias" if own.finding.kind == "bias" else "weights")
    group = study.anatomy.group_of.get(own.tensor)
    return RangeSite(group) if group else None


def _is_range(suspect: _Suspect) -> bool:
    return isinstance(suspect.sites[0], RangeSite) and suspect.mask is None


def _clips_on_purpose(study: Study, suspect: _Suspect) -> bool:
    site = suspect.sites[0]
    if not (isinstance(site, RangeSite) and suspect.own and suspect.own.finding.kind == "clipping"):
        return False
    whole = Scheme(ranges={site.group: fitted(study, site.group, Scheme())})
    return suspect.harm < min(_harm(GOAL_DB), study.joint_harm([site], whole))


def _is_float16(suspect: _Suspect) -> bool:
    return all(tensor.dtype == "float16" for tensor in tensors_of(suspect.sites[0]))


def _harmful(study: Study, suspects: list[_Suspect], real: float) -> list[_Suspect]:
    """Those that account for bad outputs, and float16 that would give bad ones where it is really used."""
    ranked = sorted(suspects, key=lambda each: -each.harm)
    ranked = [each for each in ranked if real > _harm(LOW_DB) or _is_float16(each)]
    if not ranked:
        return []
    # No error leaves an output with much more noise than signal, so larger harms are all alike.
    worst = min(ranked[0].harm, _harm(0))
    is_spread = real > _harm(RUINED_DB) and _MADE_UP * sum(each.harm for each in ranked) > min(real, _harm(0))
    if worst < _harm(CAUSE_DB) and not is_spread:
        return []
    least = _COMPARABLE * worst if worst < _harm(CAUSE_DB) else max(_COMPARABLE * worst, _harm(CAUSE_DB))
    named = [each for each in ranked if each.harm >= least][:_MOST_NAMED]
    return [each for each in named if not _is_prescribed(study, each)]


def _is_prescribed(study: Study, suspect: _Suspect) -> bool:
    """ONNX lets a softmax have any range, but its quantizers give it 0 to 1. That is no finding unless it ruins."""
    site = suspect.sites[0]
    if not isinstance(site, RangeSite) or suspect.own:
        return False
    is_usual = any(unit.operator in FIXED_RANGE for unit in units_of(study.anatomy, site))
    return site.group.is_prescribed or (is_usual and suspect.harm < _harm(RUINED_DB))


def _tensors(suspect: _Suspect) -> list[Tensor]:
    """Where the values are rounded comes first."""
    first = [tensor for site in suspect.sites if isinstance(site, RangeSite) for tensor in site.group.entries]
    return list(dict.fromkeys([*first, *(tensor for site in suspect.sites for tensor in tensors_of(site))]))


def _names(suspect: _Suspect) -> list[str]:
    return [tensor.name for tensor in _tensors(suspect)]


def _diagnosis(study: Study, suspect: _Suspect) -> Diagnosis:
    if suspect.mask:
        return diagnose_mask(suspect.mask, groups_of(study, suspect.mask)[0])
    return diagnose(study, suspect.sites[0])


def _remedy(study: Study, suspect: _Suspect, diagnosis: Diagnosis) -> Remedy | None:
    if suspect.mask:
        return remedy_for_mask(study, suspect.mask, suspect.harm)
    return remedy_for(study, suspect.sites[0], suspect.harm, diagnosis)


def _finding(
    study: Study, suspect: _Suspect, diagnosis: Diagnosis, remedy: Remedy | None, rows: dict[str, LayerLoss]
) -> LossFinding:
    own = [rows[name] for name in _names(suspect) if name in rows]
    layers = {row.index: row.operator for row in own if row.index is not None}
    alone = study.harm.sums(*(study.source(site, Scheme()) for site in suspect.sites))
    site = suspect.sites[0]
    wanted = study.ends(site.group, Scheme()) if isinstance(site, RangeSite) and not suspect.mask else None
    return LossFinding(
        diagnosis.kind,
        list(layers),
        list(layers.values()) or [own[0].operator],
        [row.tensors[0] for row in own],
        own[0].subgraph,
        min((row.own_sqnr_db for row in own if row.own_sqnr_db is not None), default=math.inf),
        diagnosis.cause,
        remedy.words if remedy else "",
        wanted and [min(wanted[0], 0), max(wanted[1], 0)],
        study.recording.yardstick.worst_db(alone),
    )
