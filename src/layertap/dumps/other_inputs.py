"""The ways in which the input that a user gives differs from what the device got."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from layertap.dumps.closeness import Values, exact_values, gap
from layertap.graph import Array, Graph, Tensor

#: An exact run that is nearer than this fits. Another input must also be this many times nearer than the given one.
_FITS, _CLEARLY = 0.03, 5
#: Fewer different values than this, as in a saturated softmax, could fit by chance.
_TELLING = 8
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_SCALINGS: dict[str, Callable[[Array], Array]] = {
    "divided by 255": lambda x: x / 255,
    "multiplied by 255": lambda x: x * 255,
    "scaled from 0..255 to -1..1": lambda x: x / 127.5 - 1,
    "scaled from -1..1 to 0..255": lambda x: (x + 1) * 127.5,
    "scaled from 0..1 to -1..1": lambda x: 2 * x - 1,
    "scaled from -1..1 to 0..1": lambda x: (x + 1) / 2,
    "less 128": lambda x: x - 128,
    "plus 128": lambda x: x + 128,
    "divided by 32768": lambda x: x / 32768,
    "multiplied by 32768": lambda x: x * 32768,
}


@dataclass(frozen=True)
class Change:
    tensor: Tensor
    words: str
    #: From stored values to stored values.
    apply: Callable[[Array], Array]
    #: Whether it only reads the same bytes in the other layout.
    is_layout: bool = False


def find_change(graph: Graph, fed: Values, readings: Mapping[Tensor, Iterable[Array]]) -> Change | None:
    """The change to one input after which the dump's first tensor is right. `readings` are those of each tensor."""
    computed = (tensor for layer in graph.operations for tensor in layer.outputs if tensor in readings)
    reached = set(fed)
    for layer in graph.operations:
        reached.update(layer.outputs if not reached.isdisjoint(layer.operands) else ())
    first = next((tensor for tensor in computed if tensor in reached), None)
    options = list(readings[first]) if first else []
    if first is None or np.unique(options[0].flat[: 2**12]).size < _TELLING:
        return None

    def distance(given: Values) -> float:
        exact = exact_values(graph, given, [first])
        return min(gap({first: values}, exact, graph) for values in options)

    plain = distance(fed)
    if plain <= _FITS:
        return None
    changes = [change for tensor, values in fed.items() for change in _changes(tensor, values.shape)]
    distances = [distance({**fed, change.tensor: change.apply(fed[change.tensor])}) for change in changes]
    nearest = min(distances, default=1.0)
    return changes[distances.index(nearest)] if nearest <= min(_FITS, plain / _CLEARLY) else None


def is_rounded(tensor: Tensor, given: Array, own: Array) -> bool:
    """Whether a dump's `own` input is the given one, as a device's quantization or picture decoder may leave it."""
    real, theirs = (np.nan_to_num(tensor.real(each).astype(np.float64)) for each in (given, own))
    is_real = tensor.is_float or tensor.quantization is not None
    return is_real and bool(np.abs(real - theirs).mean() <= np.ptp(real) / 128)


def difference(tensor: Tensor, given: Array, own: Array) -> Change | None:
    """What makes the given input the dump's `own`, if it is any of the usual changes."""
    changes = _changes(tensor, given.shape)
    return next((change for change in changes if is_rounded(tensor, change.apply(given), own)), None)


def _changes(tensor: Tensor, shape: tuple[int, ...]) -> Iterator[Change]:
    def moving(words: str, function: Callable[[Array], Array], is_layout: bool = False) -> Change:
        return Change(tensor, words, lambda x: np.ascontiguousarray(function(x)).reshape(x.shape), is_layout)

    def scaling(words: str, function: Callable[[Array], Array]) -> Change:
        return Change(tensor, words, lambda x: tensor.stored(function(tensor.real(x))))

    if len(shape) >= 3:
        # An ONNX picture has its channels first.
        axis = -3 if shape[-3] <= 4 < shape[-1] or (shape[-1] > 4 and shape[-3] < shape[-1]) else -1
        height, width = (-2, -1) if axis == -3 else (-3, -2)
        yield moving("with its channels reversed (BGR for RGB)", lambda x: np.flip(x, axis))
        yield moving("with its height and width swapped", lambda x: np.swapaxes(x, height, width))
        yield moving("upside down", lambda x: np.flip(x, height))
        for here, there in ((-3, -1), (-1, -3)):
            yield from _layouts(moving, here, there)
        if shape[axis] == 3 and (tensor.is_float or tensor.quantization):
            mean, deviation = (each.reshape(3, *[1] * (-1 - axis)) for each in (_MEAN, _DEVIATION))
            yield scaling("normalized as for ImageNet", lambda x: (x - mean) / deviation)
            yield scaling("divided by 255 and normalized as for ImageNet", lambda x: (x / 255 - mean) / deviation)
            yield scaling("without ImageNet's normalization", lambda x: x * deviation + mean)
    if tensor.dtype in ("int8", "uint8"):
        yield moving("with int8 and uint8 mixed up", lambda x: (x.view(np.uint8) ^ 0x80).view(x.dtype))
    if tensor.is_float or tensor.quantization:
        yield from (scaling(words, function) for words, function in _SCALINGS.items())


def _layouts(moving: Callable[..., Change], here: int, there: int) -> Iterator[Change]:
    """The channels are at `here` in the model. Either the given bytes or the device's have them at `there`."""
    other = "NHWC" if there == -1 else "NCHW"

    def read_as_other(x: Array) -> Array:
        return np.moveaxis(x.reshape(np.moveaxis(x, here, there).shape), there, here)

    yield moving(f"with its bytes read in the {other} layout", read_as_other, True)
    yield moving(f"laid out as {other}, which is not the model's layout", lambda x: np.moveaxis(x, here, there))
