"""A Postgres server of the tests' own, on 127.0.0.1 and a free port."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest


def programs() -> Path | None:
    """The folder of the server's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


@contextmanager
def server(folder: Path) -> Iterator[str]:
    """Runs an empty server from the programs in `folder`, and gives its URL, which holds a password."""
    # Postgres refuses to run as root, and another user cannot enter pytest's temporary folders.
    user = "postgres" if os.geteuid() == 0 else None
    password = secrets.token_hex(8)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="postgres-") as home:

        def run(program: str, *arguments: str) -> None:
            command = [str(folder / program), "--pgdata", "data", *arguments]
            subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(home, user)
        Path(home, "password").write_text(password)
        run("initdb", *"--username postgres --pwfile password --auth password --no-sync -E UTF8 --locale C".split())
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log", "log", "--options", settings)
        try:
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode", "immediate")


@pytest.fixture(scope="session")
def postgres() -> Iterator[str]:
    """The URL of a server that all tests share, so each should name its tables apart."""
    folder = programs()
    if folder is None:
        pytest.skip("Postgres is not installed")
    with server(folder) as url:
        yield url
