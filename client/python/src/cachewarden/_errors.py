import logging

log = logging.getLogger("cachewarden")


class Error(Exception):
    """The base of this package's errors. A loader's own exception, or redis-py's, is raised as it is."""


class Overloaded(Error):
    """The loader was not run: no turn came within `load_wait`, or its breaker is open."""


class SendFailed(Error):
    """Kafka did not acknowledge every message. Some may have arrived."""


class _NotLanded(Error):
    def __init__(self, message: str, reasons: dict[int, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = reasons or {}  # of the refused messages, by their index


class WriteRefused(_NotLanded):
    """The messages in `reasons` are dead letters. The others have landed."""


class OutcomeUnknown(_NotLanded):
    """Some messages have been seen neither to land nor to be refused. They may still land."""
