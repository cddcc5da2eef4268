"""A run's maps and its truth, kept as one archive:  FOLDER/tuning|reported/SEED-healthy|faulty.tar.gz"""

import json
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from truth import FILE_NAME, Truth

FIRST_REPORTED_SEED = 2000
SUFFIX = ".tar.gz"
KEPT_VARIABLES = {"RINGSIDE_CACHE", "RINGSIDE_NO_INSTALL"}


def set_of(seed: int) -> str:
    return "tuning" if seed < FIRST_REPORTED_SEED else "reported"


def path_of(folder: Path, seed: int, run: str) -> Path:
    return folder / set_of(seed) / f"{seed}-{run}{SUFFIX}"


def seed_of(archive: Path) -> int:
    return int(archive.name.partition("-")[0])


def environment_for(folder: Path) -> dict[str, str]:
    """Default settings, but that all records are files in `folder`, and that no agent is asked."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in KEPT_VARIABLES or not name.startswith(("RINGSIDE_", "NCCL_", "SLURM_"))
    }
    return inherited | {
        "RINGSIDE_RUN_DIR": str(folder / "maps"),
        "RINGSIDE_BPF_DIR": str(folder / "no-bpf"),
        "RINGSIDE_OUTPUT_DIR": str(folder / "output"),
        "RINGSIDE_AGENT_SOCKET": "off",
    }


def pack(folder: Path, archive: Path) -> None:
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_suffix(".partial")
    with tarfile.open(partial, "w:gz") as packed:
        for path in [folder / FILE_NAME, *sorted((folder / "maps").iterdir())]:
            if path.is_file():  # and not a killed rank's socket
                packed.add(path, str(path.relative_to(folder)))
    partial.rename(archive)


def ask_why(ringside: Path, archive: Path) -> tuple[Truth, dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="ringside-accuracy-") as scratch:
        folder = Path(scratch)
        (folder / "maps").mkdir(0o700)
        subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", folder], check=True)
        command = [str(ringside), "why", "--json"]
        said = subprocess.run(command, env=environment_for(folder), stdout=subprocess.PIPE, check=True)
        return Truth.load(folder), json.loads(said.stdout)
