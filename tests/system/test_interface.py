"""What programs may rely on. tests/kept/interface.txt only grows: a line that is lost is a broken promise."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import PLUGIN, RINGSIDE, SOURCE, json_lines, run

pytestmark = pytest.mark.unsanitized
# These start with their own size, so that fields can be added.
GROWING = re.compile(r"sizeof ringside_(\w+_options|counters) ")
# A reader takes the maps up to this, so it must rise with them.
RISING = re.compile(r"value RINGSIDE_MAP_VERSION ")
PYTHON_API = """
import inspect, ringside
for name in ringside.__all__:
    thing = getattr(ringside, name)
    print("python", name)
    if name != "RingsideError":
        for place, one in enumerate(inspect.signature(thing).parameters.values()):
            print("python", name, "takes", one.name, *["at", place] * (one.kind == one.POSITIONAL_OR_KEYWORD))
    for member in vars(thing) if inspect.isclass(thing) else ():
        if not member.startswith("_"):
            print("python", f"{name}.{member}")
"""


def commands():
    return re.findall(r"^  (\w+)  ", run(RINGSIDE, "--help").stdout.partition("Subcommands:")[2], re.M)


def flags_of(command):
    options = re.findall(
        r"^  (-[-\w,]+)", run(RINGSIDE, command, "--help").stdout.partition("\nExample")[0], re.M
    )
    return [flag for option in options for flag in option.split(",") if flag not in ("-h", "--help")]


def layout():
    headers = [SOURCE / "include/ringside" / name for name in ("ringside.h", "sample_map.h")]
    text = re.sub(r"/\*.*?\*/", "", "".join(header.read_text() for header in headers), flags=re.S)
    facts = {
        f"value {name}": name
        for name in re.findall(r"^(?:#define|  )\s*(RINGSIDE_(?!API|\w+_H\b)\w+)", text, re.M)
    }
    for name, body in re.findall(r"^struct (\w+) \{(.*?)};", text, re.M | re.S):
        facts[f"sizeof {name}"] = f"sizeof(struct {name})"
        for field in set(re.findall(r"(\w+)(?:\[\w+])?;", body)) - {"reserved"}:
            facts[f"offset {name}.{field}"] = f"offsetof(struct {name}, {field})"
    prints = "".join(f'printf("{fact} %zu\\n", (size_t)({value}));' for fact, value in facts.items())
    includes = "".join(f'#include "{header}"\n' for header in headers)
    Path("layout.c").write_text(f"#include <stdio.h>\n{includes}int main(void) {{ {prints} }}")
    run(*os.environ["CC"].split(), "layout.c", "-o", "layout")
    return run("./layout").stdout.splitlines()


def interface():
    symbols = [line.split()[-1] for line in run("nm", "-D", "--defined-only", PLUGIN).stdout.splitlines()]
    # test_deploy.py holds this page to what the agent serves.
    metrics = re.findall(r"`((?:ringside|nccl)_\w+)`", (SOURCE / "docs/metrics.md").read_text())
    return {
        *(f"symbol {name}" for name in symbols if name != "ringside_fabric_provider"),
        *layout(),
        *(f"setting {setting['name']}" for setting in json_lines("settings")),
        *(f"flag {command} {flag}" for command in commands() for flag in flags_of(command)),
        *(f"metric {name}" for name in metrics),
        *run(sys.executable, "-c", PYTHON_API, cwd=SOURCE / "python").stdout.splitlines(),
    }


def test_nothing_is_taken_away_and_what_is_added_is_kept():
    kept, current = set((SOURCE / "tests/kept/interface.txt").read_text().splitlines()), interface()
    Path("interface.txt").write_text("".join(f"{line}\n" for line in sorted(kept | current)))
    assert {line for line in kept - current if not GROWING.match(line) and not RISING.match(line)} == set()
    assert current - kept == set(), f"copy {Path('interface.txt').resolve()} to tests/kept"


def test_every_command_has_an_example_and_is_in_the_man_page():
    page = (SOURCE / "docs/ringside.1").read_text().replace("\\-", "-").replace("\\&", "")
    sections = {section.split()[1]: section for section in page.split("\n.SS ")[1:]}
    assert list(sections) == commands()
    for command, section in sections.items():
        assert f"ringside {command}" in run(RINGSIDE, command, "--help").stdout.partition("\nExample")[2]
        assert [
            flag for flag in flags_of(command) if not re.search(rf"^\.B (\S+,)?{flag}\b", section, re.M)
        ] == []
    assert all(f".B {setting['name']}\n" in page for setting in json_lines("settings"))
