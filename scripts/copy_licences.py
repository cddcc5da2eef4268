"""Copies the licences of conda environments' packages:  copy_licences.py FOLDER PREFIX..."""

import json
import shutil
import sys
from pathlib import Path


def main() -> None:
    target, *prefixes = map(Path, sys.argv[1:])
    target.mkdir()
    lines = []
    for path in sorted(path for prefix in prefixes for path in prefix.glob("conda-meta/*.json")):
        package = json.loads(path.read_text())
        lines.append(f"{path.stem}: {package.get('license')}\n")
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, target / package["name"], dirs_exist_ok=True)
    heading = "Built with these packages of conda-forge, whose feedstocks lead to their sources:\n"
    (target / "README").write_text(heading + "".join(lines))


if __name__ == "__main__":
    main()
