"""`cachewarden run` as a process under test."""

import http.client
import json
import os
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from stack import free_port, wait_rise, wait_until
from stack.process import Command, Server
from support.binary import (
    BINARY,
    SANITIZER_ENVIRONMENT,
    Result,
    assert_no_sanitizer_report,
    run_command,
    write_config,
)

_SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Worker(Server):
    """Runs `config`, adding a free `http.listen` and a `write_behind.wal_dir` of its own unless they are given.

    `wrapper` goes before the command, as in ["prlimit", "--fsize=1000000"]. `close` fails if the worker printed a
    sanitizer report, crashed, or ended without the test asking for that with `stop`, `kill` or `wait_exit`.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        directory: Path | None = None,
        *,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        binary: Path = BINARY,
    ) -> None:
        super().__init__("cachewarden", directory)
        self.environment = {**SANITIZER_ENVIRONMENT, **(env or {})}
        self.config_path = self.directory / "cachewarden.yaml"
        self.port = free_port()
        self.wal_dir = self.directory / "wal"
        self._binary = binary
        self._command: Command = [*wrapper, binary, "run", "-c", self.config_path, *arguments]
        self._exit_expected = True
        self.configure(config)

    def configure(self, config: Mapping[str, Any]) -> None:
        """Rewrites the configuration file, for the next start or reload."""
        self.config = dict(config)
        self.config["http"] = {"listen": f"127.0.0.1:{self.port}", **config.get("http", {})}
        self.port = int(self.config["http"]["listen"].rpartition(":")[2])
        if "write_behind" in config:
            self.config["write_behind"] = {"wal_dir": str(self.wal_dir), **config["write_behind"]}
            self.wal_dir = self.directory / self.config["write_behind"]["wal_dir"]
        write_config(self.config_path, self.config)

    def reload(self, config: Mapping[str, Any] | None = None) -> None:
        """SIGHUP, after writing `config` if it is given."""
        if config is not None:
            self.configure(config)
        self.send_signal(signal.SIGHUP)

    def run(self, *arguments: object, **options: Any) -> Result:
        """Runs another command, such as "status", with this worker's configuration. See `run_command`."""
        __tracebackhide__ = True
        options = {"env": self.environment, "cwd": self.directory, "binary": self._binary, **options}
        return run_command(*arguments, "-c", self.config_path, **options)

    def command(self) -> Command:
        return self._command

    def start(self, wait: bool = True) -> Self:
        """Waits for /readyz, unless `wait` is false."""
        self._assert_alive_or_asked_to_end()
        super().start(wait=False)
        self._exit_expected = False
        return self.wait_ready(timeout=90) if wait else self

    def is_ready(self) -> bool:
        return self._answers("/readyz")

    def wait_healthy(self) -> Self:
        """Waits for /healthz, which answers even while the servers are away."""
        wait_until(lambda: self._answers("/healthz"), "/healthz")
        return self

    def _answers(self, path: str) -> bool:
        self._assert_alive_or_asked_to_end()
        try:
            return self.get(path)[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def get(self, path: str, method: str = "GET") -> tuple[int, str]:
        """The HTTP status and body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def status(self) -> Any:
        return json.loads(self.get("/status")[1])

    def metric(self, name: str, **labels: object) -> float:
        """The sum of the series that have these labels. The prefix cachewarden_ is optional; a wrong name fails."""
        name = f"cachewarden_{name.removeprefix('cachewarden_')}"
        text = self.get("/metrics")[1]
        series = [(found, value) for sample, found, value in _SAMPLE.findall(text) if sample == name]
        family = re.sub(r"_(count|sum|bucket)$", "", name)
        assert series or f"# TYPE {name} " in text or f"# TYPE {family} " in text, f"/metrics has no {name}"
        wanted = {(label, str(value)) for label, value in labels.items()}
        return sum(float(value) for found, value in series if wanted <= set(_LABEL.findall(found)))

    def wait_metric(self, name: str, at_least: float, timeout: float = 60, **labels: object) -> None:
        wait_until(lambda: self.metric(name, **labels) >= at_least, f"{name} to reach {at_least}", timeout)

    def wait_rise(self, name: str, by: float, timeout: float = 60) -> None:
        wait_rise(lambda: self.metric(name), by, name, timeout)

    def wait_log(self, pattern: str, timeout: float = 60) -> re.Match[str]:
        """Waits for a regular expression to match the log of the current run."""
        found = wait_until(lambda: re.search(pattern, self.log_since_start), f"/{pattern}/ in the log", timeout)
        assert found is not None
        return found

    def rss(self, peak: bool = False) -> int:
        """Resident memory in bytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0])

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def wait_exit(self, timeout: float = 60) -> int:
        """Waits for an exit that the test expects, and returns its status. A crash still fails."""
        self._exit_expected = True
        status = super().wait_exit(timeout)
        assert_no_sanitizer_report(self.log_since_start)
        assert status >= 0 or -status in (signal.SIGKILL, signal.SIGTERM), self._ended()
        return status

    def stop(self, timeout: float = 60) -> int:
        self._assert_alive_or_asked_to_end()
        return super().stop(timeout)

    def kill(self) -> None:
        self._assert_alive_or_asked_to_end()
        self._exit_expected = True
        super().kill()

    def close(self) -> None:
        """Stops it cleanly, so that the leak check runs."""
        try:
            if self.running:
                status = self.stop()
                assert status in (0, -signal.SIGTERM), self._ended()
            self._assert_alive_or_asked_to_end()
            assert_no_sanitizer_report(self.log)
        finally:
            self._exit_expected = True
            super().close()

    def _assert_alive_or_asked_to_end(self) -> None:
        __tracebackhide__ = True
        if not self.running and not self._exit_expected:
            self._exit_expected = True
            assert_no_sanitizer_report(self.log_since_start)
            raise AssertionError(self._ended())

    def _ended(self) -> str:
        return f"the worker ended with status {self.process and self.process.returncode}:\n{self.log[-4000:]}"
