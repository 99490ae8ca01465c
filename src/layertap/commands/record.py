"""`record`: a PyTorch module's run as a file, for `diff` on a machine without PyTorch."""

from typing import Any

from layertap.base.files import PathLike, atomic_write, check_writable
from layertap.conversion.pytorch import recorded_items
from layertap.dumps.formats.capture import write_items


def record(module: Any, inputs: Any, path: PathLike) -> None:
    """Run `module` once, and save its inputs, every operator's result and its outputs as an `.npz`.

    `inputs` is a tensor or an array, a tuple of arguments, or a dict of them by keyword. The module is left as it was.
    """
    check_writable(path)
    items = recorded_items(module, inputs)
    with atomic_write(path) as stream:
        write_items(stream, items, model=type(module).__name__, backend="pytorch")
