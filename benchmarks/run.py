"""Time layertap beside its peers, in one run, and print time and peak memory as ratios."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import against
import causes
import diff
import fix
import modern
import peers
import quant
import reader
import scale
import sweep

PARTS = {
    peers: ["help", "check", "dump", "onnx", "reduce", "records", "log"],
    quant: ["quant"],
    reader: ["reader"],
    scale: ["samples", "layers", "weights"],
}


def _arguments() -> argparse.Namespace:
    known = [*(name for names in PARTS.values() for name in names), "modern", "fix", "diff", "sweep", "causes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--modern", type=Path, metavar="FOLDER", help="where modern/make.py wrote its models")
    parser.add_argument("--against", type=Path, metavar="PATH", help="time beside this checkout, not beside peers")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(known):
        parser.error(f"there is no job {min(unknown)}")
    if not (arguments.shared / "baselines").is_dir():
        sys.exit(f"{arguments.shared} has no baselines. Give the folder with the corpus and baselines as --shared.")
    if arguments.against and not (arguments.against / "src/layertap").is_dir():
        sys.exit(f"{arguments.against} has no src/layertap. Give the top folder of a checkout as --against.")
    if arguments.modern and not (arguments.modern / "minilm.onnx").is_file():
        sys.exit(f"{arguments.modern} has no minilm.onnx. Fill it with modern/make.py of the shared folder.")
    return arguments


def _beside_peers(arguments: argparse.Namespace) -> None:
    shared = arguments.shared.resolve()
    for part, names in PARTS.items():
        if not arguments.jobs or set(names) & set(arguments.jobs):
            with tempfile.TemporaryDirectory() as scratch:
                part.run(shared, Path(scratch), arguments.rounds, arguments.jobs)
    if not arguments.jobs or "modern" in arguments.jobs:
        modern.run(shared, arguments.modern, arguments.rounds)
    if not arguments.jobs or "fix" in arguments.jobs:
        fix.run(shared, arguments.modern, arguments.rounds)
    if not arguments.jobs or "diff" in arguments.jobs:
        diff.run(shared, arguments.modern, arguments.rounds)
    if not arguments.jobs or "sweep" in arguments.jobs:
        sweep.run()
    if not arguments.jobs or "causes" in arguments.jobs:
        causes.run(shared, arguments.rounds)


def main() -> None:
    arguments = _arguments()
    with tempfile.TemporaryDirectory() as cache:
        # Every timed process finds its bytecode, as an installed one does, and no checkout is written to.
        os.environ["PYTHONPYCACHEPREFIX"] = cache
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        if arguments.against:
            against.run(
                arguments.against, arguments.shared.resolve(), arguments.modern, arguments.rounds, arguments.jobs
            )
        else:
            _beside_peers(arguments)


if __name__ == "__main__":
    main()
