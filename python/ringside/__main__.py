"""The `ringside` command of a wheel, which becomes the real one."""

import os
import signal
import sys

from ringside._library import INSTALL


def main() -> None:
    # Python ignores these, and the job of `ringside run` would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = INSTALL / "bin" / "ringside"
    if not program.is_file():
        sys.exit(f"ringside: there is no {program}: install the package with pip")
    os.execv(program, ["ringside", *sys.argv[1:]])


if __name__ == "__main__":
    main()
