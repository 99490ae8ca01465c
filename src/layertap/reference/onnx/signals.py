"""Fourier transforms, their windows and the mel scale. A complex value is a last axis of its two parts."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from layertap.graph import Array
from layertap.reference.allowance import FLOAT32, for_sum
from layertap.reference.kernel import Call, Exact, Unknown, scalar
from layertap.reference.maths.functions import function, product
from layertap.reference.onnx.conventions import opt, table
from layertap.reference.sizes import require

#: Three chirps of three roundings each: four standard deviations of their sum, in multiples of u.
_CHIRP_ROUNDINGS = 4 * math.sqrt(9 / 3)
#: Each window is a sum of cosines, with these weights for none, one and two turns.
_WINDOWS = {
    "HannWindow": (0.5, -0.5, 0.0),
    "HammingWindow": (25 / 46, -21 / 46, 0.0),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _complex(x: Array) -> Array:
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def _transformed(y: Array, terms: Array, axis: int, length: int, call: Call, gain: float = 1.0) -> Exact:
    """`y` is a sum of `length` turned `terms` along `axis`, times `gain`."""
    size = gain * np.linalg.norm(terms, axis=axis, keepdims=True)[..., None], np.abs(y)[..., None]
    parts = np.stack([y.real, y.imag], -1) if y.dtype.kind == "c" else y[..., None]
    result = Exact(parts, lambda: for_sum(length, *size))
    if length & (length - 1):
        # Other lengths than powers of two go by Bluestein's algorithm, which turns each term by three chirps. Their
        # angles reach pi times the length, and are rounded several times, in float32 at the least.
        unit = min(FLOAT32.unit, call.evaluator.precision_of(call.input(0)).unit)
        result.extra = _CHIRP_ROUNDINGS * unit * np.pi * length * sum(size)
    return result


@table.kernel("DFT")
def dft(
    x: Array,
    given_length: Array | None = None,
    given_axis: Array | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
    call: Call,
) -> Exact:
    """The axis was an attribute before opset 20. It counts the axis of the two parts as well."""
    along = opt(given_axis, -2) if opset >= 20 else 1 if axis is None else axis
    signal, along = _complex(x), along % x.ndim
    size = signal.shape[along]
    length = opt(given_length, 2 * (size - 1) if inverse and onesided else size)
    require([signal.size // max(1, size), length, 2])
    if inverse and onesided:
        if size != length // 2 + 1:
            # The definition doesn't say where half a spectrum is cut or padded.
            raise Unknown("the reference has no one-sided inverse DFT whose length doesn't fit its frequencies")
        # Each frequency stands for its mirror image too.
        return _transformed(np.fft.irfft(signal, length, along), signal, along, length, call, 2 / length)
    if inverse:
        return _transformed(np.fft.ifft(signal, length, along), signal, along, length, call, 1 / length)
    y = np.fft.fft(signal, length, along)
    return _transformed(np.take(y, range(length // 2 + 1), along) if onesided else y, signal, along, length, call)


@table.kernel("STFT")
def stft(
    x: Array,
    step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
    call: Call,
) -> Exact:
    # Exporters also write a real signal without its last axis.
    signal = x if x.ndim == 2 else _complex(x)
    length = opt(frame_length, signal.shape[1] if window is None else len(window))
    frames = sliding_window_view(signal, length, 1)[:, :: scalar(step)]
    require([*frames.shape, 2])
    frames = frames if window is None else frames * window
    y = np.fft.fft(frames)
    return _transformed(y[..., : length // 2 + 1] if onesided else y, frames, -1, length, call)


@table.kernel(*_WINDOWS)
def window(
    size: Array,
    *,
    periodic: int = 1,
    output_datatype: int = 1,
    alpha: float = 0.54,
    beta: float = 0.46,
    opset: int,
    call: Call,
) -> Exact:
    """From opset 29 on, a Hamming window takes its weights as attributes, with other defaults."""
    count, name = scalar(size), call.layer.operator
    weights = (alpha, -beta) if name == "HammingWindow" and opset >= 29 else _WINDOWS[name]
    require([count])
    angles = 2 * np.pi * np.arange(count) / (count if periodic else count - 1)
    y = sum(weight * np.cos(turns * angles) for turns, weight in enumerate(weights))
    return function(np.asarray(y), angles) if call.layer.outputs[0].is_float else Exact(np.asarray(y), extra=1.0)


@table.kernel("MelWeightMatrix")
def mel_weight_matrix(*settings: Array, output_datatype: int = 1) -> Exact:
    """Triangles whose corners are whole frequency bins, spread evenly on the mel scale."""
    bands, length, rate, lowest, highest = map(scalar, settings)
    require([length // 2 + 1, bands])
    low, high = (2595 * np.log10(1 + hertz / 700) for hertz in (lowest, highest))
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    places = (length + 1) * 700 * (10 ** (mels / 2595) - 1) / rate
    corners, bins = np.floor(places), np.arange(length // 2 + 1)[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    result = product(np.where(bins == centre, 1.0, np.maximum(slopes, 0)))
    # A corner that float32 may put on either of two bins leaves its triangles open.
    is_tie = (np.abs(places - np.rint(places)) < 2.0**-20 * places) & (places > 0)
    result.extra = np.where(is_tie[:-2] | is_tie[1:-1] | is_tie[2:], np.inf, 0.0)
    return result
