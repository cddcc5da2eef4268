"""Puts `make install` inside the package.

RINGSIDE_BUILD names a build to use. Without it, CONFIGURE_FLAGS goes to a new one.
RINGSIDE_PORTABLE names the unpacked portable archive, to use instead.
"""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

SOURCE = Path(__file__).resolve().parent
PORTABLE = os.environ.get("RINGSIDE_PORTABLE")


class BuildWithMake(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        package = Path(self.build_lib, "ringside").resolve()
        if PORTABLE:
            for folder in ("bin", "lib", "include"):
                shutil.copytree(
                    Path(PORTABLE, folder), package / folder, ignore=shutil.ignore_patterns("pkgconfig")
                )
            return
        make = ["make", "--no-print-directory", "install", f"DESTDIR={package}", "prefix=/", "libdir=/lib"]
        if built := os.environ.get("RINGSIDE_BUILD"):
            make += ["-C", built]
        else:
            make += ["-C", str(SOURCE), "-f", "Makefile", f"BUILD={Path(self.build_lib).parent / 'native'}"]
        subprocess.run(make, env={"CONFIGURE_FLAGS": "CXXFLAGS=-O2", **os.environ}, check=True)
        for tied_to_a_prefix in ("lib/pkgconfig", "share"):
            shutil.rmtree(package / tied_to_a_prefix)


(version,) = re.findall(r"AC_INIT\(\[\w+], \[(.+?)]", (SOURCE / "configure.ac").read_text())
# setuptools would work in build/, which is make's.
with tempfile.TemporaryDirectory(prefix="ringside-wheel-") as scratch:
    setup(
        version=version,
        cmdclass={"build_py": BuildWithMake},
        options={
            "build": {"build_base": scratch},
            "egg_info": {"egg_base": scratch},
            # It has native code, but none that is tied to a Python release.
            "bdist_wheel": {"plat_name": "manylinux_2_28_x86_64" if PORTABLE else sysconfig.get_platform()},
        },
    )
