"""WAV files. Python's own reader takes no floats."""

import math
import struct
from pathlib import Path

import numpy as np

from layertap.base.errors import InputError
from layertap.graph import Array, Tensor

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


def read_wav(path: Path, tensor: Tensor) -> tuple[Array, str]:
    """One channel of samples from -1 to 1 (16-bit ones as they are, for a plain int16 input), and what was done."""
    content, chunks, at = path.read_bytes(), {}, 12
    while at + 8 <= len(content):
        name, size = struct.unpack_from("<4sI", content, at)
        chunks[name], at = content[at + 8 : at + 8 + size], at + 8 + size + size % 2
    try:
        kind, channels, rate, _, frame, bits = struct.unpack_from("<HHIIHH", chunks[b"fmt "])
        kind = struct.unpack_from("<H", chunks[b"fmt "], 24)[0] if kind == _EXTENSIBLE else kind
        data = np.frombuffer(chunks[b"data"], np.uint8, len(chunks[b"data"]) // frame * frame).reshape(-1, bits // 8)
        if kind == _FLOAT:
            samples = data.view(f"<f{bits // 8}").astype(np.float64)
        elif kind == _PCM:
            samples = np.pad(data ^ 0x80 if bits == 8 else data, ((0, 0), (4 - bits // 8, 0))).view("<i4") / 2**31
        else:
            raise ValueError
        mono = samples.reshape(-1, channels).mean(1)
    except (KeyError, struct.error, ValueError, TypeError, ZeroDivisionError):
        raise InputError(f"{path} is not a WAV file of PCM or float samples. Save it again as 16-bit PCM.") from None
    done = f"{rate:,} Hz" + ", mixed to mono" * (channels > 1)
    if sum(size > 1 for size in tensor.shape) > 1:
        raise InputError(
            f"{path} is a waveform, but input {tensor.name!r} is {tensor.describe()}. Give the features that it takes."
        )
    length = math.prod(tensor.shape)
    if length > 1 and len(mono) != length:
        done += f", {'cut' if len(mono) > length else 'padded'} from {len(mono):,} to {length:,} samples"
        mono = np.pad(mono[:length], (0, max(0, length - len(mono))))
    shape = (
        tensor.shape
        if length > 1
        else [-1 if (axis,) == tensor.dynamic_axes[-1:] else 1 for axis in range(len(tensor.shape))]
    )
    plain = tensor.dtype == "int16" and not tensor.quantization
    return (np.rint(mono * 2**15).astype(np.int16) if plain else mono).reshape(shape or -1), done
