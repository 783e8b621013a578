"""The problems that a worker reports."""

import re

from stack import wait_until
from support.worker import Worker


def wait_problem(worker: Worker, kind: str, subject: str | None = None, cause: str = "", timeout: float = 60) -> str:
    """Waits until /status has it with a message that matches `cause`, and the log and metrics too. Returns that."""

    def message() -> str:
        for problem in worker.status()["problems"]:
            is_wanted = problem["kind"] == kind and subject in (None, problem["subject"])
            if is_wanted and re.search(cause, problem["message"]) and worker.metric("problem", kind=kind):
                return str(problem["message"])
        return ""

    found = wait_until(message, f"the problem {kind} {cause}", timeout, interval=0.1)
    assert " error " in worker.log_since_start
    return found


def wait_no_problem(worker: Worker) -> None:
    wait_until(lambda: not worker.status()["problems"], "the problems to be over", interval=0.1)
