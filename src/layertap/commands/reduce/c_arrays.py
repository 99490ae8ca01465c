"""A reproducer's model, inputs and expected values as C arrays, to be built into firmware."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from layertap.graph import Array

_HEAD = """\
/* One layer's fault. Run repro_model on the inputs, and compare its outputs with the expected ones: the operators'
 * definitions, rounded to the output's type. repro.py has the tolerance. */
#include <math.h>
#include <stdint.h>

#if defined(__GNUC__) || defined(__clang__)
#define REPRO_ARRAY __attribute__((aligned(16), unused)) static const
#else
#define REPRO_ARRAY static const
#endif
"""
_FLOATS = {"float32": ("float", "f"), "float64": ("double", "")}
_SPECIAL = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}


def c_arrays(model: bytes, inputs: Sequence[Array], expected: Sequence[Array]) -> str:
    arrays = {"model": np.frombuffer(model, np.uint8)}
    arrays |= {f"input_{position}": values for position, values in enumerate(inputs)}
    arrays |= {f"expected_{position}": values for position, values in enumerate(expected)}
    return "\n".join([_HEAD, *(line for name, values in arrays.items() for line in _declared(name, values))])


def _declared(name: str, values: Array) -> Iterator[str]:
    yield f"/* {values.dtype.name} {list(values.shape)} */"
    flat = np.ascontiguousarray(values).reshape(-1)
    if flat.dtype.name in _FLOATS:
        kind, ending = _FLOATS[flat.dtype.name]
        texts = [_SPECIAL.get(text, text + ending) for text in map(str, flat)]
    else:
        # A type that C lacks goes as its bytes.
        flat = flat if flat.dtype.kind in "iu" and flat.itemsize < 8 else flat.view(np.uint8)
        kind, texts = f"{flat.dtype.name}_t", [*map(str, flat.tolist())]
    yield f"REPRO_ARRAY {kind} repro_{name}[{max(1, flat.size)}] = {{"
    yield textwrap.fill(", ".join(texts) or "0", 116, initial_indent="    ", subsequent_indent="    ")
    yield "};\n"
