"""A recording as the values of a model's tensors, with a note of everything that was assumed."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.dumps import ages, decoding
from layertap.dumps.closeness import exact_values, gap
from layertap.dumps.fitting import Assumption, Fitting, Readings, choose
from layertap.dumps.names import Names
from layertap.dumps.other_inputs import Change, difference, find_change, is_rounded
from layertap.dumps.reader import open_dump
from layertap.dumps.recording import Item
from layertap.graph import Array, Graph, Tensor

Given = Mapping[str, Array]
# The plain reading stands unless another is this much closer to an exact run.
_CLEARLY_CLOSER = 0.5
_BY_TENSOR_INDEX = "the driver numbered its files by tensor index, as it does behind LiteRT's delegate"


@dataclass
class Observation:
    """One inference."""

    values: dict[Tensor, Array]
    #: For floats that were printed as text: how far that may have moved them, relative and absolute.
    blur: dict[Tensor, tuple[float, float]]
    #: The tensors from a log without checksums, each with whether its last value may be cut short.
    unverified: dict[Tensor, bool] = field(default_factory=dict)
    #: Whether a record of it was left out as damaged.
    has_gaps: bool = False


@dataclass
class _Choices:
    """How the dump is read. Its first inference settles each."""

    assumption: Assumption | None = None
    change: Change | None = None
    #: Sentences on what was assumed, and on what keeps the dump from vouching for the run that the user means.
    assumed: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)
    damaged: dict[str, None] = field(default_factory=dict)


class Matched:
    """Iterating reads the dump. `given` holds the inputs by name, for each inference or once for all."""

    def __init__(
        self,
        graph: Graph,
        path: PathLike,
        mapping: Mapping[str, str | None] | None = None,
        given: Iterable[Given] | None = None,
        were_sent: bool = False,
    ) -> None:
        """`were_sent`: layertap itself gave the device those inputs, so it got no others."""
        self.graph, self._given, self._were_sent = graph, given, were_sent
        self._names = Names(graph, mapping)
        self.recording = open_dump(path, self._names.size)
        self.unmatched: dict[str, None] = {}
        self.tensors: set[Tensor] = set()
        #: The files that tensors came from.
        self.files: set[Path] = {Path(path)} if Path(path).is_file() else set()
        self._choices = _Choices()

    @property
    def assumed(self) -> dict[str, None]:
        return self._choices.assumed

    @property
    def doubts(self) -> dict[str, None]:
        return self._choices.doubts

    @property
    def damaged(self) -> dict[str, None]:
        """The records that were left out."""
        return self._choices.damaged

    def __iter__(self) -> Iterator[Observation]:
        given, count = list(self._given or ()), 0
        foreign = self._other_networks(given[0] if given else {})
        for items in self.recording:
            if not items or items[0].network in foreign:
                continue
            found, unmatched = self._names.resolve(items)
            self.unmatched |= dict.fromkeys(unmatched)
            if all(tensor in self.graph.inputs for tensor in found):
                continue
            if len(given) > 1 and count >= len(given):
                raise InputError(
                    f"{self.recording.path} holds more than {len(given)} inferences. Give an input for each."
                )
            observation = self._observe(found, given[count % len(given)] if given else {})
            observation.has_gaps |= any(item.damaged for item in items)
            self._look_at_files(found)
            count += 1
            self.tensors.update(observation.values)
            yield observation
        if not count:
            raise self._nothing_matched()

    def _look_at_files(self, found: Mapping[Tensor, Item]) -> None:
        files = {item.file for tensor, item in found.items() if item.file and tensor not in self.graph.inputs}
        self.files |= files
        if not any("stale" in doubt for doubt in self.doubts) and (doubt := ages.from_two_runs(files)):
            self.doubts[doubt] = None

    def _other_networks(self, given: Given) -> set[int | None]:
        """A driver's folder holds every network that it has run. Find those that fit this model less well."""
        ranks: dict[int | None, tuple[tuple[bool, bool, bool], bool]] = {}
        for items in self.recording if self.recording.format == "folder" else ():
            if not items or items[0].network is None:
                break
            if items[0].network not in ranks:
                plain, by_index = (self._fit(items, given, order) for order in (False, True))
                is_by_index = by_index[0] < plain[0] or by_index[2] < _CLEARLY_CLOSER * plain[2]
                unreadable, assumes, distance = by_index if is_by_index else plain
                ranks[items[0].network] = (unreadable, assumes, distance > _CLEARLY_CLOSER), is_by_index
        self._choices = _Choices()
        best_rank, self._names.by_tensor_index = min(ranks.values(), default=(None, False))
        if self._names.by_tensor_index:
            self.assumed[_BY_TENSOR_INDEX] = None
        left = {network: rank for network, (rank, _) in ranks.items() if rank != best_rank}
        if left:
            self.recording.notes[f"Left out, as they fit the model less well: networks {_listed(left)}."] = None
        latest = max(ranks, key=lambda network: network or 0, default=None)
        if latest in left and not any(left[latest][:2]):
            self.doubts[
                f"Network {latest} is the latest, and has this model's shapes but other values. If it is the run that "
                "you mean, the rest of the folder is stale: remove it"
            ] = None
        return set(left)

    def _fit(self, items: list[Item], given: Given, by_tensor_index: bool) -> tuple[bool, bool, float]:
        """Whether the items can't be read as this model's, whether that takes an assumption, and how far off it is."""
        self._choices, self._names.by_tensor_index = _Choices(), by_tensor_index
        try:
            values = self._observe(self._names.resolve(items)[0], given).values
        except InputError:
            return True, True, math.inf
        exact = exact_values(self.graph, {tensor: values[tensor] for tensor in self.graph.inputs if tensor in values})
        return False, bool(self.assumed), gap(values, exact, self.graph)

    def _nothing_matched(self) -> InputError:
        theirs = (
            ", ".join(repr(name[:60]) for name in itertools.islice(self.unmatched, 4)) or "no whole tensor but inputs"
        )
        ours = ", ".join(repr(layer.outputs[0].name[:60]) for layer in self.graph.operations[:3] if layer.outputs)
        return InputError(
            f"Nothing in {self.recording.path} ({self.recording.format}) matches a layer of the model. It "
            f"has {theirs}; the "
            f"model has {ours} and so on. If it is this model's dump, pair the names with --map FILE."
        )

    def _observe(self, found: dict[Tensor, Item], given: Given) -> Observation:
        choices = self._choices
        fed = {tensor: given[name] for name, tensor in self.graph.named_inputs().items() if name in given}
        options = Fitting(self.graph, self.recording, self.damaged, self.doubts).readings(found, fed)
        if choices.assumption is None:
            is_only_given = fed and not self._were_sent and options.keys().isdisjoint(self.graph.inputs)
            readings = {tensor: each.values() for tensor, each in options.items()}
            choices.change = find_change(self.graph, fed, readings) if is_only_given else None
        if change := choices.change:
            fed[change.tensor] = change.apply(fed[change.tensor])
        choices.assumption = choices.assumption or self._best_assumption(options, fed)
        values = choose(options, choices.assumption, self.assumed)
        if change:
            self._tell_of(change)
        blur = {tensor: found[tensor].blur for tensor in values if tensor.is_float and any(found[tensor].blur)}
        unverified = {tensor: found[tensor].open_ended for tensor in values if found[tensor].unverified}
        for tensor, own in fed.items():
            relative, absolute = blur.get(tensor, (0.0, 0.0))
            differs = ~np.isclose(values.get(tensor, own), own, 2 * relative, 2 * absolute, equal_nan=True)
            if tensor in unverified and differs.sum() == 1 < own.size:
                self.damaged[found[tensor].name] = None
            elif differs.any():
                self._tell_of_own_input(tensor, own, values[tensor])
                continue
            values[tensor] = own
            blur.pop(tensor, None)
            unverified.pop(tensor, None)
        return Observation(values, blur, unverified, has_gaps=len(options) < len(found))

    def _tell_of_own_input(self, tensor: Tensor, given: Array, own: Array) -> None:
        name = repr(tensor.name)
        if is_rounded(tensor, given, own):
            self.assumed[f"the dump's own {name} is what ran, as it differs a little from the one given"] = None
            return
        change = difference(tensor, given, own)
        if change and self._goes_with_the_layout(change):
            self._tell_of(change)
            return
        why = f"It is that {change.words}" if change else "The dump may be stale, or the input not what the device got"
        self.doubts[f"The dump's own {name} differs from the one given, and was judged in its place. {why}"] = None

    def _goes_with_the_layout(self, change: Change) -> bool:
        """A tool that dumps its tensors in the other layout takes its inputs so, too."""
        return change.is_layout and any(layout in self.assumed for layout in decoding.LAYOUTS)

    def _tell_of(self, change: Change) -> None:
        name = repr(change.tensor.name)
        if self._goes_with_the_layout(change):
            self.assumed[f"so was the input {name}"] = None
        else:
            self.doubts[
                f"The input {name} is not what the device got: the dump fits it only {change.words}, and was judged "
                "so. If that is not meant, it is the mistake"
            ] = None

    def _best_assumption(self, options: Readings, fed: Mapping[Tensor, Array]) -> Assumption:
        """One assumption for the whole dump, so that none can explain away a single layer's fault."""
        keys = [key for found in options.values() if len(found) > 1 for key in found]
        candidates = list(
            itertools.product(*(dict.fromkeys([decoding.PLAIN, *side]) for side in zip(*keys, strict=True)))
        )
        best, least = (decoding.PLAIN, decoding.PLAIN), math.inf
        runs: dict[bytes, dict[Tensor, Array]] = {}
        for candidate in candidates if keys else ():
            values = choose(options, (candidate[0], candidate[1]))
            inputs = {**fed, **{tensor: values[tensor] for tensor in self.graph.inputs if tensor in values}}
            key = b"".join(array.tobytes() for array in inputs.values())
            exact = runs[key] = runs[key] if key in runs else exact_values(self.graph, inputs)
            if (distance := gap(values, exact, self.graph)) < _CLEARLY_CLOSER * least:
                best, least = (candidate[0], candidate[1]), distance
        return best


def _listed(networks: Iterable[int | None]) -> str:
    return ", ".join(map(str, networks))
