"""A server that has the token, made as docs/access.md says and with none of Ringside's code."""

import functools
import hashlib
import hmac
import ssl
import subprocess
import tempfile
from pathlib import Path


def derive(token: str, purpose: str) -> bytes:
    stretched = hashlib.pbkdf2_hmac("sha256", token.encode(), b"ringside token 1", 100_000)
    return hmac.digest(stretched, purpose.encode(), "sha256")


@functools.cache
def server_context(token: str) -> ssl.SSLContext:
    key = bytes.fromhex("30310201010420" + derive(token, "authority").hex() + "a00a06082a8648ce3d030107")
    commands = [
        ["ec", "-inform", "der", "-in", "authority.der", "-out", "authority.key"],
        ["req", "-x509", "-key", "authority.key", "-subj", "/CN=Ringside token", "-out", "authority.pem"],
        ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "key"],
        ["req", "-new", "-key", "key", "-subj", "/CN=ringside", "-out", "request"],
        ["x509", "-req", "-in", "request", "-CA", "authority.pem", "-CAkey", "authority.key", "-out", "own"],
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "authority.der").write_bytes(key)
        for command in commands:
            subprocess.run(["openssl", *command], cwd=folder, capture_output=True, check=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "own", folder / "key")
    return context
