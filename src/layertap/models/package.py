"""Samsung ONE's nnpackage: a folder or a zip, with a MANIFEST that lists its models."""

import json
import posixpath
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.graph import Graph
from layertap.models.chain import chain

_MANIFEST = "metadata/MANIFEST"
_TYPES = ("tflite", "circle")
_MOST_TEXT = 2**20


def read(path: Path, read_model: Callable[[Path, bytes | None], Graph]) -> Graph:
    """`read_model` gets a model's path, and its bytes if it lies in a zip."""
    try:
        if path.is_dir():
            return _read(_Folder(path), read_model)
        with zipfile.ZipFile(path) as archive:
            return _read(_Zip(path, archive), read_model)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, UnicodeError) as error:
        raise InputError(f"Can't read the package {path}: {error}. Copy or pack it again.") from None


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def locate(self, name: str) -> Path:
        if _leaves(name) or not (self.path / name).resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{self.path}: the path {name!r} leaves the package. Move the file inside it.")
        return self.path / name

    def model(self, name: str) -> bytes | None:
        self._require(self.locate(name).is_file(), name)
        return None

    def text(self, name: str) -> bytes:
        self.model(name)
        with open(self.locate(name), "rb") as stream:
            return stream.read(_MOST_TEXT)

    def _require(self, present: bool, name: str) -> None:
        if not present and name == _MANIFEST:
            raise InputError(f"{self.path} has no {name}, so it is no nnpackage. Give a package or a model file.")
        if not present:
            raise InputError(f"{self.path} has no {name}, which its MANIFEST lists. Add it, or mend the MANIFEST.")


class _Zip(_Folder):
    """Nothing is unpacked to disk."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        super().__init__(path)
        self._archive = archive
        self._members = {posixpath.normpath(info.filename.replace("\\", "/")): info for info in archive.infolist()}
        for name in self._members:
            self.locate(name)
        manifests = sorted((name for name in self._members if f"/{name}".endswith(f"/{_MANIFEST}")), key=len)
        self._top = manifests[0].removesuffix(_MANIFEST) if manifests else ""

    def model(self, name: str, most: int = -1) -> bytes:
        self.locate(name)
        info = self._members.get(posixpath.normpath(self._top + name))
        self._require(info is not None, name)
        assert info is not None
        if info.flag_bits & 1:
            raise InputError(f"{self.path} is encrypted. Unpack it, and give the folder.")
        limits.check_expansion([info], self.path, "unpack it and give the folder")
        with self._archive.open(info) as stream:
            return stream.read(info.file_size + 1 if most < 0 else most)

    def text(self, name: str) -> bytes:
        return self.model(name, _MOST_TEXT)


def _leaves(name: str) -> bool:
    normal = posixpath.normpath(name.replace("\\", "/"))
    return normal.startswith(("/", "../")) or normal == ".." or normal[1:3] == ":/" or "\0" in name


def _read(package: _Folder, read_model: Callable[[Path, bytes | None], Graph]) -> Graph:
    where = package.path / _MANIFEST
    text = package.text(_MANIFEST)
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}. Mend it.") from None
    if not isinstance(manifest, dict):
        raise InputError(f"{where} must be a JSON object with a list of models. Mend it.")
    names, types, configs = (_strings(manifest, key, where) for key in ("models", "model-types", "configs"))
    if not names:
        raise InputError(f'{where} lists no models. Add "models": ["model.tflite"].')
    if str(manifest.get("major-version", "1")) != "1":
        raise InputError(f"{where} has the major version {manifest['major-version']!r}; layertap reads 1.0 to 1.3.")
    if types and len(types) != len(names):
        raise InputError(f"{where} lists {len(names)} models but {len(types)} model-types. Give one type for each.")
    chained = len(names) > 1 and any(key in manifest for key in ("model-connect", "pkg-inputs", "pkg-outputs"))
    used = names if chained else names[:1]
    for name, kind in zip(used, types, strict=False):
        if kind not in _TYPES:
            raise InputError(f"{where}: {name} has the unsupported model type {kind!r}. Use 'tflite' or 'circle'.")
    graphs = [read_model(package.locate(name), package.model(name)) for name in used]
    graph = chain(graphs, manifest, where) if chained else graphs[0]
    if configs:
        lines = (
            line.split("#")[0]
            for line in package.text(f"metadata/{configs[0]}").decode("utf-8-sig", "replace").splitlines()
        )
        graph.settings = {
            key.strip(): value.strip() for key, found, value in (line.partition("=") for line in lines) if found
        }
    return graph


def _strings(manifest: dict[str, Any], key: str, where: Path) -> list[str]:
    values = manifest.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise InputError(f'{where}: "{key}" must be a list of strings. Mend it.')
    return values
