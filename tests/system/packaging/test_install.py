"""Installed outside the checkout, cachewarden runs both halves as an ordinary user."""

import configparser
import os
import re
import socket
import stat
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from stack.paths import ROOT
from stack.process import run
from support import Worker, run_command
from support.shop import DemoShop

NOBODY = 65534


def make(*arguments, cwd=ROOT):
    """As a user would run it: without the options of the make that runs these tests, and one at a time."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    return run(["flock", "Makefile", "make", f"-j{os.cpu_count()}", *arguments], cwd=cwd, env=environment)


@pytest.fixture
def public_directory():
    with tempfile.TemporaryDirectory(prefix="cachewarden install ") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


def assert_runs_as_an_ordinary_user(binary, shop, directory):
    home = directory / "home"
    home.mkdir()
    wrapper = []
    if os.geteuid() == 0:
        os.chown(home, NOBODY, NOBODY)
        wrapper = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=keep"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(directory / "notify"))
        manager.settimeout(60)
        os.chmod(directory / "notify", 0o666)
        environment = {"NOTIFY_SOCKET": str(directory / "notify")}
        with closing(Worker(shop.config(), home, binary=binary, wrapper=wrapper, env=environment)) as worker:
            worker.start()
            assert b"READY=1" in manager.recv(100)
            shop.assert_both_halves_work()
            assert worker.wal_dir.stat().st_uid != 0
            assert stat.S_IMODE(worker.wal_dir.stat().st_mode) == 0o700


def test_the_package_runs_both_halves(kafka, redis, mysql, tmp_path, public_directory):
    make("package", f"PACKAGE_DIR={tmp_path}")
    [package] = tmp_path.glob("cachewarden_*.deb")
    run(["dpkg-deb", "--extract", package, public_directory])
    binary = public_directory / "usr/bin/cachewarden"

    assert_runs_as_an_ordinary_user(binary, DemoShop(kafka, redis, mysql), public_directory)

    assert run(["dpkg-deb", "--field", package, "Version"]).strip() in run_command("--version", binary=binary).stdout
    depends = run(["dpkg-deb", "--field", package, "Depends"])
    assert all(
        library in depends
        for library in ("librdkafka1", "libhiredis", "libsimdjson", "libglib2.0", "libzstd", "libdeflate")
    )
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(public_directory / "usr/lib/systemd/system/cachewarden.service")
    assert unit["Service"]["ExecStart"].startswith("/usr/bin/cachewarden run ")


def test_the_man_page_describes_every_command_and_option(public_directory):
    make("install", f"DESTDIR={public_directory}", "PREFIX=/opt/shop")
    prefix = public_directory / "opt/shop"
    assert [path.name for path in public_directory.iterdir()] == ["opt"]
    assert (prefix / "share/doc/cachewarden/docs/internals/rules.md").exists()
    page = (prefix / "share/man/man1/cachewarden.1").read_text().replace("\\-", "-")

    def usage(*command):
        return run_command(*command, "--help", binary=prefix / "bin/cachewarden").stdout

    commands = [line.strip().split("  ")[0] for line in usage().splitlines() if line.startswith("  ")]
    assert {"run", "explain", "wal replay"} <= set(commands)
    for command in commands:
        section = page.split(f"\n.SS {command} ")[1].split("\n.S")[0]
        options = set(re.findall(r"--[a-z-]+", usage(*command.split()))) - {"--help", "--config"}
        assert options <= set(re.findall(r"--[a-z-]+", section)), command


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_a_fresh_clone_installs_and_runs_both_halves(kafka, redis, mysql, public_directory):
    with tempfile.TemporaryDirectory() as clone:
        run(["git", "clone", ROOT.as_uri(), clone])
        make("install", f"PREFIX={public_directory}", cwd=clone)
    assert_runs_as_an_ordinary_user(
        public_directory / "bin/cachewarden", DemoShop(kafka, redis, mysql), public_directory
    )
