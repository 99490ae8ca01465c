"""Pictures as inputs."""

import functools
import io
from pathlib import Path

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.graph import Array, Tensor
from layertap.inputs.arrays import channels_first, convert, treatment
from layertap.inputs.feed import Feed
from layertap.inputs.options import InputOptions

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_HALF_RANGE = 127.5


def image_feed(path: Path, tensor: Tensor, options: InputOptions) -> Feed:
    first = channels_first(tensor) if options.layout is None else options.layout == "nchw"
    rank = len(tensor.shape)
    if rank in (3, 4) and tensor.shape[-3 if first else -1] in _MODES and tensor.shape[:-3] in ((), (1,)):
        axes = (rank - 2, rank - 1) if first else (rank - 3, rank - 2)
        channels = tensor.shape[-3 if first else -1]
    elif rank == 3 and tensor.shape[0] == 1 and 1 not in tensor.shape[1:]:
        axes, channels = (1, 2), 1
    else:
        raise InputError(
            f"{path} is a picture, but input {tensor.name!r} is {tensor.describe()}, which is not one "
            f"{'NCHW' if first else 'NHWC'} image of 1, 3 or 4 channels. Check --layout, or give an array."
        )
    size = [None if axis in tensor.dynamic_axes and tensor.shape[axis] == 1 else tensor.shape[axis] for axis in axes]

    def given(_: int) -> Array:
        pixels = _pixels(path, size[0], size[1], channels)
        if options.bgr and channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        shape = list(tensor.shape)
        shape[axes[0]], shape[axes[1]] = pixels.shape[:2]
        values = _values(pixels, tensor, options)
        return (np.moveaxis(values, -1, 0) if first else values).reshape(shape)

    order = "grey" if channels == 1 else "BGR" if options.bgr else "RGB"
    resized = "at its own size" if None in size else f"resized to {size[1]}x{size[0]}"
    layout = ", NCHW" if first else ""
    done = f"{order} {resized}{layout}, {_formula(tensor, options)}"
    return Feed(1, lambda i: convert(given(i), str(path), tensor), str(path), done, given)


def _pixels(path: Path, height: int | None, width: int | None, channels: int) -> Array:
    from PIL import Image, ImageOps

    try:
        # From a file, Pillow would allocate whatever length a damaged header asks for.
        with Image.open(io.BytesIO(path.read_bytes())) as opened:
            if max(opened.size) > limits.PICTURE_SIDE:
                raise ValueError(f"it claims to be {opened.width:,} by {opened.height:,} pixels")
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I;16") or (image.mode == "I" and opened.format in ("PPM", "PNG")):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            elif image.mode in ("I", "F"):
                raise InputError(
                    f"{path} has signed or 32-bit pixels of unknown range. Save it with 8 or 16 bits, or as .npy."
                )
            elif image.mode == "P":
                image = image.convert("RGBA")
            size = width or image.width, height or image.height
            image = image.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is not a picture that can be read. Save it again as PNG or JPEG.") from None
    except (OSError, ValueError, TypeError, OverflowError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a picture that can be read: {error}. Save it again as PNG or JPEG.") from None
    return np.asarray(image).reshape(image.height, image.width, channels)


def _takes_pixels(tensor: Tensor, options: InputOptions) -> bool:
    whole = tensor.dtype in ("uint8", "int8") or not (tensor.is_float or tensor.quantization)
    return whole and not options.normalizes


def _normalization(options: InputOptions) -> tuple[Array, Array]:
    mean, std = (0.0, 1.0) if options.normalizes else (_HALF_RANGE, _HALF_RANGE)
    as_list = functools.partial(np.array, dtype=np.float64, ndmin=1)
    return as_list(mean if options.mean is None else options.mean), as_list(std if options.std is None else options.std)


def _values(pixels: Array, tensor: Tensor, options: InputOptions) -> Array:
    if _takes_pixels(tensor, options):
        return (pixels ^ 0x80).view(np.int8) if tensor.dtype == "int8" else pixels
    mean, std = _normalization(options)
    if not {mean.size, std.size} <= {1, pixels.shape[-1]}:
        raise InputError(f"--mean and --std take one value, or one for each of the {pixels.shape[-1]} channels.")
    return (pixels - mean) / std


def _formula(tensor: Tensor, options: InputOptions) -> str:
    if _takes_pixels(tensor, options):
        return "pixel - 128 as int8" if tensor.dtype == "int8" else f"pixels as {tensor.dtype}"
    mean, std = (",".join(f"{value:g}" for value in values) for values in _normalization(options))
    formula = f"(pixel - {mean}) / {std}" + ("" if options.normalizes else " (see --mean and --std)")
    return f"{formula}, {treatment(np.zeros(0), tensor)}" if tensor.quantization else formula
