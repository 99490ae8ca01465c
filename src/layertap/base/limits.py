"""The most that layertap takes on. Each is far above what real files need, and docs/limits.md lists them."""

import math
import zipfile
from collections.abc import Collection, Iterable

from layertap.base.errors import InputError

#: Of a tensor that is computed or fed. A constant may be as large as its file.
ELEMENTS = 2**30
#: Beside a dump, a layer may expand its input to the first, or to the second times the dump's largest tensor.
UNSEEN_ELEMENTS, UNSEEN_FACTOR = 2**23, 64
AXES = 32
#: Subgraphs inside subgraphs.
NESTING = 32
#: Of all loops in one control-flow layer; and beside a dump that has no larger tensor.
ITERATIONS, UNSEEN_ITERATIONS = 100_000, 1_000
LINE_CHARACTERS = 2**29
#: In pixels. JPEG has the same limit.
PICTURE_SIDE = 2**16 - 1
#: A zipped file may expand to the first whatever its ratio, and beyond that by the second.
ZIP_BYTES, ZIP_RATIO = 2**28, 200


def too_large(shape: Iterable[int], most: int = ELEMENTS) -> str | None:
    """Why a tensor of this shape is refused, if it is."""
    sizes = [int(size) for size in shape]
    if len(sizes) > AXES:
        return f"has {len(sizes)} axes, and the limit is {AXES}"
    # An empty tensor's other axes are still walked over.
    if math.prod(max(1, size) for size in sizes) > most:
        return f"has the shape {sizes}, and the limit is {most:,} elements"
    return None


def check_expansion(members: Collection[zipfile.ZipInfo], path: object, way_out: str) -> None:
    packed = sum(member.compress_size for member in members)
    size = sum(member.file_size for member in members)
    if size > max(ZIP_BYTES, ZIP_RATIO * packed):
        raise InputError(
            f"{path} is too large: it expands from {packed:,} to {size:,} bytes. If you trust it, {way_out}."
        )
