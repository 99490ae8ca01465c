"""Giving one side an option or a constant of the other."""

import itertools
from collections.abc import Iterator

import numpy as np

from layertap.conversion.causes.half import Cause, Half, shown
from layertap.conversion.layouts import layouts
from layertap.conversion.likeness import gap
from layertap.graph import Array, Layer, Tensor

_MOST_LAYOUTS, _MOST_SHOWN = 6, 8


def of_options(half: Half, other: Half) -> Iterator[Cause]:
    for layer in half.runnable:
        for twin in (each for each in other.layers if (each.operator, each.format) == (layer.operator, layer.format)):
            ours, theirs = half.options(layer), other.options(twin)
            differing = [name for name in ours | theirs if not np.array_equal(ours.get(name), theirs.get(name))]  # type: ignore[arg-type]
            for names in [[name] for name in differing] + [differing] * (len(differing) > 1):
                kept = {name: value for name, value in layer.options.items() if name not in names}
                options = kept | {name: twin.options[name] for name in names if name in twin.options}
                if half.reproduces(half.run({layer: layer.copy(options=options)})):
                    present, needed = (", ".join(f"{n}={shown(each.get(n))}" for n in names) for each in (ours, theirs))
                    yield half.has(layer, present, needed)
                    break


def of_constants(half: Half, other: Half) -> Iterator[Cause]:
    offered = [tensor.real(values) for _, tensor, values in other.constants()]
    for layer, tensor, stored in half.constants():
        present = tensor.real(stored)
        for theirs in (each for each in offered if each.size == present.size and each.dtype.kind == present.dtype.kind):
            for needed in _likeliest(theirs, present):
                is_new = not np.array_equal(needed, present)
                unrounded = tensor.stored(needed) if tensor.quantization or not tensor.is_float else needed
                if is_new and half.reproduces(half.run(constants={tensor: unrounded})):
                    yield _in_words(half, layer, tensor, present, needed)
                    break


def _likeliest(theirs: Array, present: Array) -> list[Array]:
    options = [layout.apply(theirs) for layout in layouts(theirs.shape, present.shape)[:_MOST_LAYOUTS]]
    return sorted(options, key=lambda each: gap(each, present))


def _in_words(half: Half, layer: Layer, tensor: Tensor, present: Array, needed: Array) -> Cause:
    if present.size == 1 or (present.size <= _MOST_SHOWN and present.dtype.kind != "f"):
        return half.has(layer, f"the constant {shown(present)}", shown(needed))
    what, named = f"{layer.operator}'s constant {tensor.name[:60]!r}", None if half.is_source else layer
    what = f"the source's {what}" if half.is_source else what
    if np.allclose(np.sort(present, None), np.sort(needed, None), 2.0**-10, 0):
        return Cause(f"{what} has the other side's values in another order{_how_moved(present, needed)}", named)
    differing = ~np.isclose(present, needed, 2.0**-20, 0)
    worst = np.abs(np.where(differing, present - needed, 0)).argmax()
    ours, theirs = (shown(float(each.flat[worst])) for each in (present, needed))
    share = f"{np.count_nonzero(differing):,} of {present.size:,} values"
    return Cause(f"{what} differs from the other side's in {share}, such as {ours} for {theirs}", named)


def _how_moved(present: Array, needed: Array) -> str:
    long = [axis for axis, size in enumerate(present.shape) if size > 1]
    for axes in [(axis,) for axis in long] + list(itertools.pairwise(long)):
        if np.allclose(np.flip(present, axes), needed, 2.0**-10, 0):
            return f": reversed along axis {' and '.join(map(str, axes))}"
    for layout in layouts(present.shape, present.shape):
        if layout.keeps_axes and np.allclose(layout.apply(present), needed, 2.0**-10, 0):
            return ": transposed"
    return ""
