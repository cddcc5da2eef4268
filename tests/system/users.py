"""Other users of a host whose tests run as root."""

import contextlib
import os
import socket
import struct

from support import PLUGIN, run

ALICE, BOB, CAROL = 54321, 54322, 54323


class Users:
    """Runs copies of the programs, as other users may not enter the build folder."""

    def __init__(self, folder, spawn):
        self.folder, self.spawn = folder, spawn

    def prefix(self, user, run_dir=None):
        places = [
            f"RINGSIDE_RUN_DIR={run_dir or self.folder / f'run-{user}'}",
            f"RINGSIDE_OUTPUT_DIR={self.folder}/out-{user}",
        ]
        return [
            "env",
            "--chdir=/",
            *places,
            "setpriv",
            f"--reuid={user}",
            f"--regid={user}",
            "--clear-groups",
        ]

    def job(self, user, actions, outer=(), run_dir=None):
        command = [
            *outer,
            *self.prefix(user, run_dir),
            self.folder / "job",
            self.folder / PLUGIN.name,
            *actions.split(),
        ]
        return self.spawn(list(map(str, command)))

    def ringside(self, user, *arguments, code=0, run_dir=None):
        return run(*self.prefix(user, run_dir), self.folder / "ringside", *arguments, code=code)

    def shell(self, user, script, *arguments, outer=()):
        return run(*outer, *self.prefix(user), "sh", "-ec", script, "sh", *arguments)


def own_shm(*unshare):
    return ["unshare", "--mount", *unshare, "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"]


@contextlib.contextmanager
def connect_as(user):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        os.seteuid(user)
        try:
            connection.connect(os.environ["RINGSIDE_AGENT_SOCKET"])
        finally:
            os.seteuid(0)
        yield connection


def ask(user, start, version=4, process=None):
    """The refusal, and the descriptors."""
    with connect_as(user) as connection:
        connection.send(struct.pack("Q", version) + (process or struct.pack("q", start)))
        message, descriptors, _, _ = socket.recv_fds(connection, 256, 1)
    return message.rstrip(b"\0").decode(), descriptors
