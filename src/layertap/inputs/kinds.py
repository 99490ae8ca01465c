"""Telling what kind of file an input is."""

import os
from pathlib import Path

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.dumps.formats import h5
from layertap.dumps.numpy_files import NPY_MAGIC, ZIP_MAGIC

#: Files of these kinds hold arrays by name.
ARCHIVES = ("npz", "h5", "json object")

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_TEXT_SUFFIXES = {".txt", ".csv", ".tsv", ".json", ".log", ".lst", ".list"}
_LISTED_SUFFIXES = {*_IMAGE_SUFFIXES, ".raw", ".bin", ".npy", ".npz", ".wav", ".pb"}
_MAGIC = {NPY_MAGIC: "npy", ZIP_MAGIC: "npz", h5.MAGIC: "h5", b"\x89PNG": "image", b"\xff\xd8\xff\xe0": "image"}


def kind_of(path: Path) -> str:
    """One of ARCHIVES, or "npy", "image", "wav", "pb", "raw", "json", "list" or "text"."""
    head, suffix = textfiles.first_bytes(path), path.suffix.lower()
    for magic, kind in _MAGIC.items():
        if head.startswith(magic):
            return kind
    if head[:4] == b"RIFF" and head[8:12] == b"WAVE":
        return "wav"
    if suffix in (".pkl", ".pickle", ".pt", ".pth"):
        raise InputError(f"{path} is a pickle, which is never loaded. Save the array with numpy.save.")
    if suffix in (".npy", ".npz", ".h5", ".wav"):
        raise InputError(f"{path} starts with {head[:8]!r}, so it is no {suffix} file. Save it again.")
    if suffix in _IMAGE_SUFFIXES:
        return "image"
    if suffix == ".pb":
        return "pb"
    if suffix in (".raw", ".bin") or not (suffix in _TEXT_SUFFIXES or textfiles.is_text(head)):
        return "raw"
    if "".join(textfiles.opening(head).split()).startswith(('{"', "[{")):
        return "json object"
    if suffix == ".json":
        return "json"
    return "list" if _lists_files(path) else "text"


def _lists_files(path: Path) -> bool:
    lines = map(str.strip, textfiles.lines(path))
    first = next((line for line in lines if line and line[0] not in "#%"), "")
    suffix = os.path.splitext(first.strip('"'))[1].lower()
    return ":=" in first or suffix in _LISTED_SUFFIXES or os.path.isfile(path.parent / first[:255])
