"""Child processes that can be broken on purpose and never outlive their owner."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from stack.waiting import wait_until

Command = Sequence[str | Path]

# The parent-death signal fires when the spawning *thread* ends, so one lasting thread spawns everything.
_spawner = ThreadPoolExecutor(max_workers=1, thread_name_prefix="spawner")


def spawn(command: Command, **options: Any) -> subprocess.Popen[Any]:
    """Like Popen, but the kernel kills the child when this process ends, however it ends."""
    guarded = ["setpriv", "--pdeathsig", "KILL", *command]
    return _spawner.submit(lambda: subprocess.Popen(guarded, start_new_session=True, **options)).result()


def run(command: Command, **options: Any) -> str:
    """Runs a command to its end and returns its output, which a failure quotes."""
    child = spawn(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    output: str = child.communicate()[0]
    if child.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} ended with status {child.returncode}:\n{output}")
    return output


class Server:
    """A process with a directory and a log. `with` starts it, and kills it at the end.

    Without a directory it gets a temporary one, which `close` removes.
    """

    def __init__(self, name: str, directory: Path | None = None) -> None:
        self.name = name
        self._temporary = None
        if directory is None:
            self._temporary = tempfile.TemporaryDirectory(prefix=f"cachewarden-{name}-")
            directory = Path(self._temporary.name)
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory.resolve()
        self.log_path = self.directory / f"{name}.log"
        self.environment: Mapping[str, str] = {}
        self.process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def command(self) -> Command:
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def start(self, wait: bool = True) -> Self:
        """Starts it, with the port and data of any earlier run."""
        assert not self.running, f"{self.name} is already running"
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.process = spawn(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env={**os.environ, **self.environment},
            )
        return self.wait_ready() if wait else self

    def wait_ready(self, timeout: float = 180) -> Self:
        def ready() -> bool:
            if not self.running:
                raise RuntimeError(f"{self.name} has ended:\n{self.log[-4000:]}")
            return self.is_ready()

        wait_until(ready, f"{self.name} to be ready (see {self.log_path})", timeout)
        return self

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        assert self.process is not None, f"{self.name} was never started"
        return self.process.pid

    @property
    def log(self) -> str:
        """The output of all its runs."""
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    @property
    def log_since_start(self) -> str:
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def send_signal(self, number: int) -> None:
        if self.process is not None:
            self.process.send_signal(number)

    def wait_exit(self, timeout: float = 60) -> int:
        """Waits for it to end and returns its exit status, which is negative for a signal."""
        assert self.process is not None, f"{self.name} was never started"
        return self.process.wait(timeout)

    def stop(self, timeout: float = 60) -> int:
        """Asks it to shut down (SIGTERM) and returns its exit status."""
        self.thaw()  # first, since a SIGCONT during LeakSanitizer's check at exit hangs the process
        self.send_signal(signal.SIGTERM)
        return self.wait_exit(timeout)

    def kill(self) -> None:
        """kill -9."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def freeze(self) -> None:
        """SIGSTOP: connections stay open and nothing answers."""
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self.send_signal(signal.SIGCONT)

    def restart(self, wait: bool = True) -> Self:
        """kill -9 if it is running, then start. For a clean restart, call `stop` first."""
        self.kill()
        return self.start(wait)

    def close(self) -> None:
        self.kill()
        if self._temporary is not None:
            self._temporary.cleanup()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()
