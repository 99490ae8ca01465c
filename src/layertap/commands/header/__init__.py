"""`header`: the C file that logs tensors from firmware."""

from importlib import resources

from layertap.base.files import PathLike, atomic_write


def write_header(path: PathLike) -> None:
    with atomic_write(path) as stream:
        stream.write(resources.files(__name__).joinpath("layertap.h").read_bytes())
