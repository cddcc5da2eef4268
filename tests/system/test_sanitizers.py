"""A sanitizer's report must fail a test that expects Ringside's own exit code of 1."""

import os
from pathlib import Path

import pytest
from support import SANITIZER, SANITIZER_EXIT_CODE, run

FAULTS = {
    "overflow": ("address", "char* text = new char[1]; text[count] = 0; delete[] text;"),
    "leak": ("address", "for (int i = 0; i < 100; ++i) shared += new int(i) != nullptr;"),
    "undefined": ("undefined", "shared = 2147483647; shared += count;"),
    "race": ("thread", "std::thread other([] { ++shared; }); sleep(1); ++shared; other.join();"),
}


def pytest_generate_tests(metafunc):
    own = [name for name, (sanitizer, _) in FAULTS.items() if sanitizer in SANITIZER]
    metafunc.parametrize("fault", own or ["overflow"])


@pytest.mark.slow
def test_a_sanitizer_exits_with_a_code_of_its_own(fault):
    Path("fault.cc").write_text(
        "#include <unistd.h>\n#include <thread>\nint shared;\n"
        f"int main(int count, char**) {{ {FAULTS[fault][1]} return 1; }}\n"
    )
    flags = [f"-fsanitize={SANITIZER or 'address'}", "-fno-sanitize-recover=all", "-pthread"]
    built = run(*os.environ["CXX"].split(), *flags, "fault.cc", "-o", "fault", code=None)
    if built.returncode != 0 and not SANITIZER:
        pytest.skip("this compiler has no AddressSanitizer")
    run("./fault", code=SANITIZER_EXIT_CODE)
    with pytest.raises(AssertionError):
        run("./fault", code=None)
