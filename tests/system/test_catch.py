"""Runs each Catch2 test in a process of its own."""

import re
from xml.etree import ElementTree

import pytest
from support import BUILD, HERE, SANITIZER, run

PROGRAMS = {"catch": BUILD / "test-bin/catch-tests", "analysis": BUILD / "test-bin/analysis-tests"}


def catch_tests(program):
    if not program.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="built without Catch2"))]
    which = ["~[one-thread]"] * (SANITIZER == "thread")
    if "#define HAVE_CATCH2_V3" in (BUILD / "config.h").read_text():
        listing = ElementTree.fromstring(run(program, *which, "--list-tests", "--reporter", "xml").stdout)
        names = [name.text for name in listing.iter("Name")]
    else:
        names = run(program, *which, "--list-test-names-only", code=None).stdout.splitlines()
    assert names
    if program == PROGRAMS["catch"] and not any("nccl.h" in name for name in names):
        names.append(pytest.param("nccl.h", marks=pytest.mark.skip(reason="configured without nccl.h")))
    return names


@pytest.mark.every_build
@pytest.mark.parametrize("name", catch_tests(PROGRAMS["catch"]))
def test_catch(name):
    assert "All tests passed" in run(PROGRAMS["catch"], name.replace(",", "\\,")).stdout


@pytest.mark.every_build
@pytest.mark.one_thread
@pytest.mark.parametrize("name", catch_tests(PROGRAMS["analysis"]))
def test_analysis(name):
    assert "All tests passed" in run(PROGRAMS["analysis"], name.replace(",", "\\,")).stdout


@pytest.mark.unsanitized
def test_every_trap_of_the_abi_has_a_test():
    sources = [*HERE.parent.glob("abi/*.cc"), HERE / "test_survival.py"]
    tagged = {int(number) for path in sources for number in re.findall(r"\[trap-(\d+)]", path.read_text())}
    assert tagged == set(range(1, 31))
