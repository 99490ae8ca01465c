"""A recording as the values of a model's tensors, with a note of everything that was assumed."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.dumps import decoding
from layertap.dumps.names import Names
from layertap.dumps.reader import open_dump
from layertap.dumps.recording import Item
from layertap.graph import Array, Graph, Tensor
from layertap.reference.examples import example_values

Readings = dict[Tensor, dict[tuple[str, str], Array]]
Assumption = tuple[str, str]
# The plain reading stands unless another is this much closer to an exact run.
_CLEARLY_CLOSER = 0.5


@dataclass
class Observation:
    """One inference."""

    values: dict[Tensor, Array]
    #: For floats that were printed as text: how far that may have moved them, relative and absolute.
    blur: dict[Tensor, tuple[float, float]]


class Matched:
    """Iterating reads the dump. `given` holds the inputs by name, for each inference or once for all."""

    def __init__(
        self,
        graph: Graph,
        path: PathLike,
        mapping: Mapping[str, str | None] | None = None,
        given: Iterable[Mapping[str, Array]] | None = None,
    ) -> None:
        self.graph, self._given = graph, given
        self._names = Names(graph, mapping)
        self.recording = open_dump(path, self._names.size)
        self.unmatched: dict[str, None] = {}
        self.assumed: dict[str, None] = {}
        self.tensors: set[Tensor] = set()
        self._assumption: Assumption | None = None

    def __iter__(self) -> Iterator[Observation]:
        given, count = list(self._given or ()), 0
        foreign = self._other_networks(given[0] if given else {})
        for items in self.recording:
            found, unmatched = self._names.resolve(items)
            self.unmatched |= dict.fromkeys(unmatched)
            if all(tensor in self.graph.inputs for tensor in found) or items[0].network in foreign:
                continue
            if len(given) > 1 and count >= len(given):
                raise InputError(
                    f"{self.recording.path} holds more than {len(given)} inferences. Give an input for each."
                )
            observation = self._observe(found, given[count % len(given)] if given else {})
            count += 1
            self.tensors.update(observation.values)
            yield observation
        if not count:
            raise self._nothing_matched()

    def _other_networks(self, given: Mapping[str, Array]) -> set[int | None]:
        """A driver's folder holds every network that it has run. Find those that fit this model less well."""
        ranks: dict[int | None, tuple[bool, ...]] = {}
        for items in self.recording if self.recording.format == "folder" else ():
            if not items or items[0].network is None:
                break
            if items[0].network not in ranks:
                self.assumed = {}
                try:
                    values = self._observe(self._names.resolve(items)[0], given).values
                    exact = self._exact({tensor: values[tensor] for tensor in self.graph.inputs if tensor in values})
                    ranks[items[0].network] = (
                        False,
                        bool(self.assumed),
                        _gap(values, exact, self.graph) > _CLEARLY_CLOSER,
                    )
                except InputError:
                    ranks[items[0].network] = (True,)
        self.assumed, self._assumption = {}, None
        best = {network for network, rank in ranks.items() if rank == min(ranks.values())}
        if left := [str(network) for network in ranks if network not in best]:
            self.recording.notes[f"Left out, as they fit the model less well: networks {', '.join(left)}."] = None
        return ranks.keys() - best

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

    def _observe(self, found: dict[Tensor, Item], given: Mapping[str, Array]) -> Observation:
        graph = self.graph
        fed = {tensor: given[name] for name, tensor in graph.named_inputs().items() if name in given}
        options: Readings = {}
        for tensor in graph.inputs:
            if item := found.get(tensor):
                shape = item.values.shape if item.shaped and tensor.fits(item.values.shape) else tensor.shape
                options |= self._readings(item, tensor, fed[tensor].shape if tensor in fed else shape, strict=True)
        inner = {tensor: item for tensor, item in found.items() if tensor not in graph.inputs}
        needs_shapes = any(tensor.dynamic_axes or not (tensor.rank_known and tensor.shape) for tensor in inner)
        known = self._exact(fed | _choose(options, (decoding.PLAIN, decoding.PLAIN))) if needs_shapes else {}
        for tensor, item in inner.items():
            options |= self._readings(
                item, tensor, known[tensor].shape if tensor in known else tensor.shape, strict=False
            )
        self._require_this_model(options, known)
        if self._assumption is None:
            self._assumption = self._best_assumption(options, fed)
        values = _choose(options, self._assumption, self.assumed)
        blur = {tensor: found[tensor].blur for tensor in values if tensor.is_float and any(found[tensor].blur)}
        for tensor, own in fed.items():
            relative, absolute = blur.get(tensor, (0.0, 0.0))
            if tensor not in values or np.allclose(values[tensor], own, 2 * relative, 2 * absolute, equal_nan=True):
                values[tensor] = own
                blur.pop(tensor, None)
            else:
                self.assumed[f"the dump's own {tensor.name!r} is what ran, as it differs from the one given"] = None
        return Observation(values, blur)

    def _readings(self, item: Item, tensor: Tensor, shape: tuple[int, ...], strict: bool) -> Readings:
        found = decoding.readings(item, tensor, shape, self.graph.format)
        if found and not (strict and next(iter(found.values())).shape != shape):
            return {tensor: found}
        count = math.prod(shape)
        most = count * np.dtype(tensor.dtype).itemsize if item.kind == "hex" else count
        if item.last and item.values.size < most:
            self.recording.was_cut(repr(item.name))
            return {}
        unit = "bytes" if item.kind == "bytes" else "values"
        held = f"shape {list(item.values.shape)}" if item.shaped else f"{item.values.size:,} {unit}"
        if item.kind != "bytes" and item.values.size == count:
            held += " with values out of range"
        raise InputError(
            f"{self.recording.path}: {item.name!r} has {held}, but the model's {tensor.name!r} is {tensor.dtype} "
            f"{list(shape)}. Check that the dump is whole, and that it is this model's."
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

    def _exact(self, inputs: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        return example_values(self.graph, fill=False, inputs=inputs) if inputs.keys() >= set(self.graph.inputs) else {}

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
            exact = runs[key] = runs[key] if key in runs else self._exact(inputs)
            if (gap := _gap(values, exact, self.graph)) < _CLEARLY_CLOSER * least:
                best, least = (candidate[0], candidate[1]), gap
        return best


def _gap(values: Mapping[Tensor, Array], exact: Mapping[Tensor, Array], graph: Graph) -> float:
    """How far computed tensors are from an exact run on average: 0 for equal, and 1 for unrelated."""
    gaps = []
    for tensor in values.keys() & exact.keys() - set(graph.inputs):
        if values[tensor].shape == exact[tensor].shape and values[tensor].size:
            seen, right = _first_values(values[tensor]), _first_values(exact[tensor])
            spread = np.abs(right - right.mean()).mean() or 1
            gaps.append(min(1.0, float(np.abs(seen - right).mean() / spread)))
    return float(np.mean(gaps)) if gaps else 1.0


def _first_values(values: Array) -> Array:
    return np.nan_to_num(np.real(values.flat[: 2**16]).astype(float), posinf=0, neginf=0)


def _choose(options: Readings, wanted: Assumption, assumed: dict[str, None] | None = None) -> dict[Tensor, Array]:
    values = {}
    for tensor, found in options.items():
        key = max(found, key=lambda key: (key[0] == wanted[0]) + (key[1] == wanted[1]))
        values[tensor] = found[key]
        if assumed is not None:
            assumed |= dict.fromkeys(filter(None, key))
    return values
