"""What system tests import; the fixtures are in conftest.py."""

from stack import wait_rise, wait_until
from support.binary import BINARY, Result, run_command
from support.events import canal_event, debezium_event, maxwell_event
from support.worker import Worker

__all__ = [
    "BINARY",
    "Result",
    "Worker",
    "canal_event",
    "debezium_event",
    "maxwell_event",
    "run_command",
    "wait_rise",
    "wait_until",
]
