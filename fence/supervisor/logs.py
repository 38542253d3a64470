"""Logging for a process that lasts, with keys taken out."""

import logging
from pathlib import Path

from vats.keys.redact import redact


class _WithoutKeys(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def log_to_stderr() -> None:
    _log_to(logging.StreamHandler())


def log_to_file(path: Path) -> None:
    _log_to(logging.FileHandler(path, encoding="utf-8", delay=True, errors="backslashreplace"))


def _log_to(handler: logging.Handler) -> None:
    handler.setFormatter(_WithoutKeys("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
