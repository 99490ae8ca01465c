"""Files that people take for a model that layertap reads: what each is, and the way out."""

import re
from pathlib import Path

from layertap.base.errors import InputError

_NO_MODELS = {
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"\x93NUMPY": "a NumPy array",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89PNG": "a PNG image",
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    b"<": "HTML or XML text",
}
_OTHER_MODELS = {
    rb"(?s)....ORTM": "a model in ONNX Runtime's own ORT format. Give the .onnx file that it was made from",
    rb"(?s)....ET\d\d": "an ExecuTorch program. Export the same PyTorch model to ONNX or TFLite, and give that",
    rb"LITERTLM": (
        "a LiteRT-LM bundle of TFLite models and a tokenizer. Unpack it with litert-lm-peek's --dump_files_dir, from "
        "the package litert-lm-builder, and give one of its .tflite files"
    ),
}
_MOST_MEMBERS = 4


def refuse_other_models(head: bytes, path: Path) -> None:
    for pattern, what in _OTHER_MODELS.items():
        if re.match(pattern, head):
            raise InputError(f"{path} is {what}.")
    # MediaPipe pads its zip in front, to align what is inside.
    if head.lstrip(b"\0").startswith(b"PK\x03\x04") and (members := _bundled_models(path)):
        listed = ", ".join(map(repr, members[:_MOST_MEMBERS]))
        raise InputError(
            f"{path} is a MediaPipe task bundle: a zip of TFLite models. Unzip it, and give one of {listed}."
        )


def _bundled_models(path: Path) -> list[str]:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (OSError, zipfile.BadZipFile, NotImplementedError, UnicodeError):
        return []
    if path.suffix.lower() == ".zip" or any(name.endswith("MANIFEST") for name in names):
        return []
    # A language model's bundle names its members by their role, and one bundle may hold another.
    return [name for name in names if name.endswith((".tflite", ".task")) or name.startswith("TF_LITE_")]


def is_no_model(head: bytes) -> bool:
    return head.startswith(tuple(_NO_MODELS))


def not_a_model(head: bytes, path: Path) -> InputError:
    held = next((kind for magic, kind in _NO_MODELS.items() if head.startswith(magic)), f"the bytes {head[:8]!r}")
    return InputError(
        f"{path} is not a model that layertap reads: found {held}, expected 'TFL3' (TFLite) or 'CIR0' (Circle) at "
        "byte 4, or an ONNX header. Give a .tflite, .circle or .onnx file, or an nnpackage."
    )
