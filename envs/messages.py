"""What seedbed tells its user beside its results. It all goes through the logger "seedbed"."""

import logging
import sys

_LOGGER = logging.getLogger("seedbed")


def warn(text: str) -> None:
    """Something may be wrong."""
    _LOGGER.warning("Warning: %s", text)


def note(text: str) -> None:
    """seedbed has done something that can change a result."""
    _LOGGER.warning("Note: %s", text)


def inform(text: str) -> None:
    """What is going on."""
    _LOGGER.info("%s", text)


class _StandardError(logging.Handler):
    """Looks the stream up for each message, since a progress bar or a notebook replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


_LOGGER.addHandler(_StandardError())
_LOGGER.setLevel(logging.INFO)
_LOGGER.propagate = False  # or a program that configures logging would see each message twice
