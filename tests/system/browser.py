import os
import shutil
from pathlib import Path

import pytest
from support import run

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


def elements_of(path):
    """The page's, once Chromium has run its script."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--user-data-dir=profile", "--enable-logging=stderr", *QUIET]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    done = run(browser, *flags, "--dump-dom", Path(path).resolve().as_uri())
    assert "CONSOLE" not in done.stderr  # where errors and refused requests go
    return done.stdout.rsplit("</script>", 1)[1]
