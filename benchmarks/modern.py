"""`check` of a transformer and two speech models, beside the two loads and runs that any check needs."""

import sys
from pathlib import Path

from timing import LAYERTAP, VERDICTS, alternate, heading, megabytes, row

#: Each model's inputs.
_MODELS = {"minilm": "sentence", "piper": "piper", "kokoro": "kokoro"}
_MOST_ROUNDS, _TARGET = 3, 5


def files(folder: Path) -> dict[str, tuple[Path, Path]]:
    return {name: (folder / f"{name}.onnx", folder / f"{inputs}.npz") for name, inputs in _MODELS.items()}


def run(shared: Path, folder: Path | None, rounds: int) -> None:
    if folder is None:
        print(f"\nmodern: left out, as it needs --modern FOLDER, which {shared / 'modern/make.py'} fills")
        return
    heading("check of today's models", "layertap", "floor")
    for name, (model, inputs) in files(folder).items():
        commands = [
            [*LAYERTAP, "check", model, "-i", inputs],
            [sys.executable, shared / "baselines/ort_floor.py", model, inputs],
        ]
        # These runs also warm the caches.
        memory = [megabytes(command, VERDICTS) for command in commands]
        row(f"{name} / ort_floor.py", alternate(commands, min(rounds, _MOST_ROUNDS), VERDICTS), _TARGET, memory)
