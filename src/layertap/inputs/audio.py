"""WAV files."""

import io
import math
from pathlib import Path

import numpy as np

from layertap.base.errors import InputError
from layertap.graph import Array, Tensor


def read_wav(path: Path, tensor: Tensor) -> tuple[Array, str]:
    """One channel of samples from -1 to 1 (16-bit ones as they are, for a plain int16 input), and what was done."""
    import soundfile

    try:
        # Given the path, soundfile would go by its ending.
        frames, rate = soundfile.read(io.BytesIO(path.read_bytes()), always_2d=True)
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(f"{path} is not a WAV file that can be read: {reason}. Save it again as 16-bit PCM.") from None
    if not len(frames):
        raise InputError(f"{path} has no sound in it, or its header says so. Save it again as 16-bit PCM.")
    mono = frames.mean(1)
    done = f"{rate:,} Hz, mixed to mono" if frames.shape[1] > 1 else f"{rate:,} Hz"
    if sum(size > 1 for size in tensor.shape) > 1:
        raise InputError(
            f"{path} is a waveform, but input {tensor.name!r} is {tensor.describe()}. Give the features that it takes."
        )
    length = math.prod(tensor.shape)
    if length > 1 and len(mono) != length:
        done += f", {'cut' if len(mono) > length else 'padded'} from {len(mono):,} to {length:,} samples"
        mono = np.pad(mono[:length], (0, max(0, length - len(mono))))
    shape = list(tensor.shape)
    if length <= 1:
        # The last dynamic axis takes the whole sound.
        shape = [-1 if (axis,) == tensor.dynamic_axes[-1:] else 1 for axis in range(len(shape))]
    if length <= 1 and shape and -1 not in shape and len(mono) > 1:
        raise InputError(f"{path} is a waveform, but input {tensor.name!r} is {tensor.describe()}. Give one value.")
    plain = tensor.dtype == "int16" and not tensor.quantization
    return (np.rint(mono * 2**15).astype(np.int16) if plain else mono).reshape(shape or -1), done
