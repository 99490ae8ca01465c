"""A quantized model under study: what each of its sites costs the outputs, and what an edit would change of that."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from layertap.base.errors import RuntimeFailure
from layertap.dialects.quantized import is_product_operator
from layertap.probing.probe import Suspect
from layertap.quantization.anatomy import Anatomy, Group
from layertap.quantization.comparison import Comparison, Sample
from layertap.quantization.harm import Harm, Source
from layertap.quantization.injection import Injector
from layertap.quantization.pairing.pair import Pair
from layertap.quantization.recording import Recording
from layertap.quantization.rewriting import rewritten
from layertap.quantization.scheme import Edit, Scheme
from layertap.quantization.sites import RangeSite, Site, places, sites, source
from layertap.quantization.trials import Trial, Trials


class Study:
    """Harm is simulated in the twin, which is fast. A trial runs the really edited model, which is the truth."""

    def __init__(
        self,
        pair: Pair,
        given: Callable[[int], Sample],
        numbers: Sequence[int],
        suspects: Sequence[Suspect],
        fast: Suspect,
        goal_db: float,
        stack: contextlib.ExitStack,
    ) -> None:
        """`suspects` run the quantized model, one for each job, and `fast` runs the twin."""
        self.anatomy, self.goal_db = Anatomy(pair), goal_db
        self.comparison = Comparison.of(pair, given)
        self.recording = Recording(self.comparison, fast, numbers, stack)
        self.trials = Trials(self.comparison, suspects)
        self.sites = list(sites(self.anatomy))
        #: The trial of the model as it was shipped. None if the runtime can't run that.
        self.shipped = self.trial(Scheme())
        noise = self.shipped.noise if self.shipped else dict.fromkeys(self.recording.numbers, 0.0)
        self.held = self.recording.held(sorted(noise, key=noise.__getitem__, reverse=True))
        wanted = [place for site in self.sites for place in places(self.anatomy, site)]
        injector = Injector(self.comparison, wanted, fast, stack)
        self.harm = Harm(self.comparison, injector, self.held, self.recording.yardstick, goal_db)

    def trial(self, scheme: Scheme) -> Trial | None:
        """None if the runtime can't run the edited model."""
        graph = self.anatomy.graph if scheme.is_empty else rewritten(self.anatomy, scheme)
        try:
            return self.trials.run(graph, self.recording.numbers, self.recording.outputs.__getitem__)
        except RuntimeFailure:
            return None

    def excess(self, trial: Trial | None) -> float:
        """A trial's noise, in the units of harm."""
        return self.recording.yardstick.excess(trial.sums, self.goal_db) if trial else math.inf

    def source(self, site: Site, scheme: Scheme) -> Source:
        return source(self.anatomy, site, scheme)

    def harms(self, sites: Iterable[Site], scheme: Scheme, floor: float) -> dict[Site, float]:
        """Harms below `floor` are only estimates."""
        by_kind = defaultdict[tuple[type, bool], dict[Site, Source]](dict)
        for site in sites:
            # Small harms are shared out evenly, which is fair only among sites of one kind.
            has_weights = not isinstance(site, RangeSite) and is_product_operator(site.unit.operator)
            by_kind[type(site), has_weights][site] = self.source(site, scheme)
        return {site: harm for sources in by_kind.values() for site, harm in self.harm.each(sources, floor).items()}

    def joint_harm(self, sites: Iterable[Site], scheme: Scheme) -> float:
        return self.harm.of(*(self.source(site, scheme) for site in sites))

    def affected(self, edit: Edit) -> list[Site]:
        """The sites whose errors the edit changes."""
        groups = {*edit.scheme.ranges, *edit.scheme.wide}
        units = edit.scheme.edited_units | {unit for group in groups for unit in self.anatomy.neighbours(group)}
        return [
            site for site in self.sites if (site.group in groups if isinstance(site, RangeSite) else site.unit in units)
        ]

    def ends(self, group: Group, scheme: Scheme) -> tuple[float, float]:
        """The lowest and the highest value that the group must hold."""
        if group in scheme.masked_below:
            return scheme.narrow(group).ends
        twins = [theirs for tensor in group.tensors if (theirs := self.anatomy.twin_of(tensor))]
        found = [self.recording.ends(theirs, scheme.divisors.get(group)) for theirs in twins]
        return min(low for low, _ in found), max(high for _, high in found)
