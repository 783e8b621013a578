import logging

log = logging.getLogger("cachewarden")


class Error(Exception):
    """The base of this package's errors. A loader's own exception, or redis-py's, is raised as it is."""


class Overloaded(Error):
    """The loader was not run: no turn came within `load_wait`, or its breaker is open."""


class SendFailed(Error):
    """Kafka did not acknowledge every message. Some may have arrived."""
