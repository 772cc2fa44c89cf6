"""Work that follows a failure or a cancellation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from .. import BerthError, NotFoundError

log = logging.getLogger("berth")


@contextmanager
def cleaning_up(what: str) -> Iterator[None]:
    """A failure is only logged, so that it costs no result. What stays behind goes when its run ends."""
    with anyio.CancelScope(shield=True):
        try:
            yield
        except NotFoundError:
            pass
        except BerthError as error:
            log.warning("Berth could not %s: %s", what, error)
