"""The direction of includes, as docs/architecture.md gives it, and how sources are compiled."""

import os
import re
from pathlib import Path

import pytest
from support import BUILD, SOURCE, run

pytestmark = pytest.mark.unsanitized
USES = {
    "common": [],
    "plugin": ["common"],
    "analysis": ["common"],
    "history": ["common", "analysis"],
    "cli": ["common", "analysis", "history"],
}


def folders_in_the_manual(part):
    (row,) = re.findall(rf"^\| `{part}/` \|(.*)", (SOURCE / "docs/architecture.md").read_text(), re.M)
    return re.findall(r"`(\w+)`", row.split("|")[-2])


def sources(folder):
    return [path for path in folder.iterdir() if path.suffix in (".h", ".cc")]


def includes(folder):
    return {name for path in sources(folder) for name in re.findall(r'#include "(.*)/', path.read_text())}


@pytest.mark.parametrize("part", USES)
def test_a_folder_includes_only_those_before_it(part):
    order = folders_in_the_manual(part)
    assert sorted(order) == sorted(
        path.name for path in (SOURCE / part).glob("*/") if path.is_dir() and sources(path)
    )
    allowed = {f"{other}/{folder}" for other in USES[part] for folder in folders_in_the_manual(other)}
    allowed |= set(USES[part])
    for folder in [*(f"{part}/{name}" for name in order), part]:
        allowed |= {folder, f"{folder}/bpf"}
        assert includes(SOURCE / folder) <= allowed, folder


def test_the_analysis_has_no_terminal_socket_or_state_of_its_own():
    symbols = [
        line.split(maxsplit=2)[-2:] for line in run("nm", "-C", BUILD / "libanalysis.a").stdout.splitlines()
    ]
    needed = {symbol[1] for symbol in symbols if symbol[:1] == ["U"]}
    assert "gzopen" in needed
    assert not needed & {
        "stdout",
        "stderr",
        "puts",
        "printf",
        "std::cout",
        "std::cerr",
        "isatty",
        "socket",
        "getenv",
    }
    assert not [name for name in needed if "LocalSocket" in name]
    text = "".join(path.read_text() for path in (SOURCE / "analysis").rglob("*.cc"))
    assert not re.findall(r"\bthread_local\b|\bstatic (?!const)[\w:<>, ]+ \w+( =|;|\{)", text)


def test_detectors_hold_no_sentences():
    for path in sources(SOURCE / "analysis/detect"):
        code = re.sub(r"//.*", "", path.read_text())
        assert [text for text in re.findall(r'"(.*?)"', code) if " " in text] == [], path


def test_sources_that_clash_in_a_batch_are_compiled_apart():
    for name, value in (("one", 3), ("two", 4)):
        Path(f"{name}.cc").write_text(
            f"namespace {{ int own() {{ return {value}; }} }}\nint {name}() {{ return own(); }}\n"
        )
    Path("main.cc").write_text("int one(), two();\nint main() { return 10 * one() + two(); }\n")
    Path("batch.cc").write_text('#include "one.cc"\n#include "two.cc"\n')
    compiler = os.environ["CXX"].split()
    command = [SOURCE / "scripts/compile-batch", *compiler, "-I.", "-MT", "batch.o", "-MD", "-MF", "batch.d"]
    assert "file by file" in run(*command, "-c", "-o", "batch.o", "batch.cc").stderr
    assert {"one.cc", "two.cc"} <= {Path(word).name for word in Path("batch.d").read_text().split()}
    run(*compiler, "main.cc", "batch.o", "-o", "program")
    run("./program", code=34)
    Path("two.cc").write_text("int two() { return missing; }\n")
    assert "two.cc:1:" in run(*command, "-c", "-o", "batch.o", "batch.cc", code=1).stderr
