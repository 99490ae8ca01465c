"""One tensor as NumPy saves it."""

import numpy as np

from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import FIRST_INFERENCE, DumpFormat
from layertap.dumps.numpy_files import NPY_MAGIC, map_array
from layertap.dumps.recording import Item, Recording


def read(file: DumpFile, recording: Recording) -> list[list[Item]]:
    return [[file.named(Item("", np.asarray(map_array(file.path))))]]


FORMAT = DumpFormat(
    "npy",
    recognises=lambda file: file.head.startswith(NPY_MAGIC),
    read=read,
    inference_of=lambda path: FIRST_INFERENCE,
    one_tensor=True,
)
