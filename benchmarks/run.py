"""Time layertap beside its peers, in one run, and print time and peak memory as ratios."""

import argparse
import sys
import tempfile
from pathlib import Path

import peers
import quant
import reader
import scale

PARTS = {
    peers: ["help", "check", "dump", "onnx", "reduce", "records", "log"],
    quant: ["quant"],
    reader: ["reader"],
    scale: ["samples", "layers", "weights"],
}


def main() -> None:
    known = [name for names in PARTS.values() for name in names]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(known):
        parser.error(f"there is no job {min(unknown)}")
    if not (arguments.shared / "baselines").is_dir():
        sys.exit(f"{arguments.shared} has no baselines. Give the folder with the corpus and baselines as --shared.")
    for part, names in PARTS.items():
        if not arguments.jobs or set(names) & set(arguments.jobs):
            with tempfile.TemporaryDirectory() as scratch:
                part.run(arguments.shared.resolve(), Path(scratch), arguments.rounds, arguments.jobs)


if __name__ == "__main__":
    main()
