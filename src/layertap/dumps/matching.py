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
from layertap.dumps.names import Names
from layertap.dumps.other_inputs import Change, find_change
from layertap.dumps.reader import open_dump
from layertap.dumps.recording import Item
from layertap.graph import Array, Graph, Tensor

Readings = dict[Tensor, dict[tuple[str, str], Array]]
Assumption = tuple[str, str]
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
        options = self._all_readings(found, fed)
        if choices.assumption is None:
            is_only_given = fed and not self._were_sent and options.keys().isdisjoint(self.graph.inputs)
            readings = {tensor: each.values() for tensor, each in options.items()}
            choices.change = find_change(self.graph, fed, readings) if is_only_given else None
        if change := choices.change:
            fed[change.tensor] = change.apply(fed[change.tensor])
        choices.assumption = choices.assumption or self._best_assumption(options, fed)
        values = _choose(options, choices.assumption, self.assumed)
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
                self.doubts[
                    f"The dump's own {tensor.name!r} differs from the one given, and was judged in its place. The dump "
                    "may be stale, or the input not what the device got"
                ] = None
                continue
            values[tensor] = own
            blur.pop(tensor, None)
            unverified.pop(tensor, None)
        return Observation(values, blur, unverified, has_gaps=len(options) < len(found))

    def _tell_of(self, change: Change) -> None:
        name = repr(change.tensor.name)
        if change.is_layout and any(layout in self.assumed for layout in decoding.LAYOUTS):
            self.assumed[f"so was the input {name}"] = None
        else:
            self.doubts[
                f"The input {name} is not what the device got: the dump fits it only {change.words}, and was judged "
                "so. If that is not meant, it is the mistake"
            ] = None

    def _all_readings(self, found: dict[Tensor, Item], fed: Mapping[Tensor, Array]) -> Readings:
        options: Readings = {}
        shapes = {}
        for tensor in (tensor for tensor in self.graph.inputs if tensor in found):
            item = found[tensor]
            shape = item.values.shape if item.shaped and tensor.fits(item.values.shape) else tensor.shape
            shapes[tensor] = fed[tensor].shape if tensor in fed else shape
            options |= self._readings(item, tensor, shapes[tensor], strict=True)
        inner = [tensor for tensor in found if tensor not in self.graph.inputs]
        needs_shapes = any(tensor.dynamic_axes or not (tensor.rank_known and tensor.shape) for tensor in inner)
        plain = {**fed, **_choose(options, (decoding.PLAIN, decoding.PLAIN))}
        known = exact_values(self.graph, plain) if needs_shapes else {}
        for tensor in inner:
            shapes[tensor] = known[tensor].shape if tensor in known else tensor.shape
            options |= self._readings(found[tensor], tensor, shapes[tensor], strict=False)
        for tensor in (tensor for tensor in found if tensor not in options):
            self._leave_out(found[tensor], tensor, shapes[tensor], most_fit=2 * len(options) >= len(found))
        for tensor in options:
            self._require_one_version(found[tensor], tensor, shapes[tensor], options[tensor])
        self._require_this_model(options, known)
        return options

    def _readings(self, item: Item, tensor: Tensor, shape: tuple[int, ...], strict: bool) -> Readings:
        found = {} if item.damaged else decoding.readings(item, tensor, shape, self.graph.format)
        return {tensor: found} if found and not (strict and next(iter(found.values())).shape != shape) else {}

    def _leave_out(self, item: Item, tensor: Tensor, shape: tuple[int, ...], most_fit: bool) -> None:
        """For an item that doesn't fit its tensor. That is an error, unless the rest of the dump can do without."""
        count, name = math.prod(shape), item.name[:60]
        most = count * np.dtype(tensor.dtype).itemsize if item.kind == "hex" else count
        unfit = None if item.damaged or item.unverified else decoding.no_real_values(item, tensor, count)
        if item.last and item.values.size < most:
            self.recording.was_cut(repr(name))
        elif item.damaged or (item.unverified and most_fit):
            self.damaged[name] = None
        elif unfit and most_fit and tensor not in self.graph.inputs:
            self.doubts[f"{name!r} {unfit}, so it was left out. It is not what the layer stored"] = None
        else:
            unit = "bytes" if item.kind == "bytes" else "values"
            held = f"has shape {list(item.values.shape)}" if item.shaped else f"has {item.values.size:,} {unit}"
            if item.kind != "bytes" and item.values.size == count:
                held += " with values out of range"
            raise InputError(
                f"{self.recording.path}: {name!r} {unfit or held}, but the model's {tensor.name[:60]!r} is "
                f"{tensor.dtype} {list(shape)}. Check that the dump is whole, and that it is this model's."
            )

    def _require_one_version(
        self, item: Item, tensor: Tensor, shape: tuple[int, ...], readings: Mapping[Assumption, Array]
    ) -> None:
        for rival in item.rivals:
            relative, absolute = (2 * max(pair) for pair in zip(item.blur, rival.blur, strict=True))
            pairs = itertools.product(
                readings.values(), decoding.readings(rival, tensor, shape, self.graph.format).values()
            )
            if not any(a.shape == b.shape and np.allclose(a, b, relative, absolute, equal_nan=True) for a, b in pairs):
                both = " and ".join(repr((each.file.name if each.file else each.name)[:60]) for each in (item, rival))
                raise InputError(
                    f"{self.recording.path}: {both} are both the model's {tensor.name[:60]!r}, and they differ. "
                    "Remove the stale one, or leave it out with --map."
                )

    def _require_this_model(self, options: Readings, known: Mapping[Tensor, Array]) -> None:
        """One wrong shape is a fault, which later layers inherit. Wrong shapes from the start are another model."""
        ordered = [tensor for layer in self.graph.operations for tensor in layer.outputs if tensor in options]
        wrong = [
            t for t in ordered if next(iter(options[t].values())).shape != (known[t].shape if t in known else t.shape)
        ]
        if len(ordered) > 2 and ordered[0] in wrong and 2 * len(wrong) > len(ordered):
            shape = list(next(iter(options[wrong[0]].values())).shape)
            raise InputError(
                f"{self.recording.path} looks like another model's dump: {len(wrong)} of its "
                f"{len(ordered)} tensors have other "
                f"shapes, such as {wrong[0].name!r} with {shape} for {wrong[0].describe()}. Give the model "
                f"that it came from."
            )

    def _best_assumption(self, options: Readings, fed: Mapping[Tensor, Array]) -> Assumption:
        """One assumption for the whole dump, so that none can explain away a single layer's fault."""
        keys = [key for found in options.values() if len(found) > 1 for key in found]
        candidates = list(
            itertools.product(*(dict.fromkeys([decoding.PLAIN, *side]) for side in zip(*keys, strict=True)))
        )
        best, least = (decoding.PLAIN, decoding.PLAIN), math.inf
        runs: dict[bytes, dict[Tensor, Array]] = {}
        for candidate in candidates if keys else ():
            values = _choose(options, (candidate[0], candidate[1]))
            inputs = {**fed, **{tensor: values[tensor] for tensor in self.graph.inputs if tensor in values}}
            key = b"".join(array.tobytes() for array in inputs.values())
            exact = runs[key] = runs[key] if key in runs else exact_values(self.graph, inputs)
            if (distance := gap(values, exact, self.graph)) < _CLEARLY_CLOSER * least:
                best, least = (candidate[0], candidate[1]), distance
        return best


def _listed(networks: Iterable[int | None]) -> str:
    return ", ".join(map(str, networks))


def _choose(options: Readings, wanted: Assumption, assumed: dict[str, None] | None = None) -> dict[Tensor, Array]:
    values = {}
    for tensor, found in options.items():
        key = max(found, key=lambda key: (key[0] == wanted[0]) + (key[1] == wanted[1]))
        values[tensor] = found[key]
        if assumed is not None:
            assumed |= dict.fromkeys(filter(None, key))
    return values
