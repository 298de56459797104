"""Wait for a broker that has gone away: say so, try again, and stay ready to stop."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from kafka import errors

from srda_schemas import SrdaError

GIVE_UP_SECONDS = 15  # for a command that somebody is waiting on; a job never gives up
QUIET_SECONDS = 2  # a shorter gap, such as a change of leader, is not worth a message
REMINDER_SECONDS = 60
RETRY_SECONDS = 0.2

# The client calls a broker unknown when it has left the cluster, or a partition has no leader.
OUTAGE_ERRORS = (errors.RetriableError, errors.UnknownBrokerIdError, OSError)

Result = TypeVar("Result")
log = logging.getLogger("srda.kafka")
_stopped: ContextVar[Callable[[], bool]] = ContextVar("stopped", default=lambda: False)


class Stopped(SrdaError):
    """A wait was cut short, so what was being sent may not have arrived."""


@contextmanager
def stopping_when(stopped: Callable[[], bool]) -> Iterator[None]:
    """Within the block, this thread's waits for Kafka raise Stopped once `stopped()` is true."""
    token = _stopped.set(stopped)
    try:
        yield
    finally:
        _stopped.reset(token)


def raise_if_stopped(awaited: str) -> None:
    if _stopped.get()():
        raise Stopped(f"stopped while waiting for {awaited}")


def started(call: Callable[[], Result]) -> Future[Result]:
    """Make a call in a thread of its own, which can be left behind."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    # Not a pool's thread, which Python would wait for at exit.
    threading.Thread(target=run, name="srda-kafka-call", daemon=True).start()
    return outcome


def within(seconds: float, call: Callable[[], Result]) -> Result:
    """Bound a client's call that has no timeout of its own. A late call is left to end alone."""
    if not wait([outcome := started(call)], seconds).done:
        raise errors.KafkaTimeoutError(f"no answer in {seconds:g} s")
    return outcome.result()


class Outage:
    """One client's view of whether `place` answers. Past `limit` seconds, its error is raised."""

    def __init__(self, place: str, limit: float = math.inf) -> None:
        self._place, self._limit = place, limit
        self._since: float | None = None
        self._said: float | None = None

    def wait_out(self, ask: Callable[[], Result]) -> Result:
        """Ask until there is an answer."""
        while True:
            with self.attempt():
                return ask()
            raise_if_stopped(self._place)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """One try. If the broker is away, the rest of the block is skipped."""
        start = time.monotonic()
        try:
            yield
        except OUTAGE_ERRORS as error:
            if self._since is None:
                self._since = start
            if (lasted := time.monotonic() - self._since) > self._limit:
                self._since = None
                raise
            if self._limit == math.inf:  # otherwise the one error says it all
                self._say(lasted, error)
            time.sleep(RETRY_SECONDS)
        else:
            if self._since is not None and self._said is not None:
                log.warning("%s is back after %d s", self._place, time.monotonic() - self._since)
            self._since = self._said = None

    def _say(self, lasted: float, error: Exception) -> None:
        if self._said is None and lasted >= QUIET_SECONDS:
            log.warning("%s does not answer (%s); waiting for it", self._place, error)
            self._said = lasted
        elif self._said is not None and lasted >= self._said + REMINDER_SECONDS:
            log.warning("%s has not answered for %d s; still waiting", self._place, lasted)
            self._said = lasted
