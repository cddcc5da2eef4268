"""Trains in stock PyTorch on the rig, and keeps each run's maps and truth for judge_torch.py.

Each seed gives a healthy run and a faulty one. Seeds below 2000 go in FOLDER/tuning, and the rest in
FOLDER/reported. Those that are there are left alone. The machine should be idle.
"""

import argparse
import itertools
import sys
from pathlib import Path

import kept_runs
from torch_runs import Recorder, RunFailed


def seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=seeds, nargs="+", help="such as 7, or 0-62")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--gpu-timing", choices=["on", "off"], help="in place of Ringside's default")
    arguments = parser.parse_args()
    recorder = Recorder(arguments.build.resolve(), arguments.gpu_timing)
    status = 0
    for seed in itertools.chain(*arguments.seeds):
        if kept_runs.path_of(arguments.folder, seed, "faulty").exists():
            continue
        try:
            truth = recorder.record(seed, arguments.folder)
            print(f"{seed}: {truth.setup}, cost {truth.cost:.0%}", flush=True)
        except RunFailed as failure:
            print(f"{seed}: {failure}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
