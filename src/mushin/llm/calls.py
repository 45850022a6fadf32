"""Calling sync and async functions, several at a time, with retries."""

import contextvars
import inspect
import itertools
import math
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeVar

from mushin.core.errors import UsageError
from mushin.llm.retries import TOO_MANY_REQUESTS, may_pass, pause_after, status_of

MOST_CONCURRENT = 1024
T = TypeVar("T")

_LOOP_THREAD = "mushin-llm-loop"
_starting_loop = threading.Lock()


@dataclass(frozen=True)
class CallOptions:
    """How systems and judges are called. The fields are `compare_llms`'s arguments."""

    batch_size: int | None
    concurrency: int
    retries: int
    backoff: float

    def __post_init__(self) -> None:
        limits = {"concurrency": (1, MOST_CONCURRENT), "retries": (0, 1000)}
        if self.batch_size is not None:
            limits["batch_size"] = (1, 10**9)
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            if not (hasattr(value, "__index__") and least <= value <= most):
                raise UsageError(
                    f"{name} must be a whole number from {least} to {most:,}, but is {value!r}."
                )
        if not (isinstance(self.backoff, int | float) and 0 <= self.backoff < math.inf):
            raise UsageError(f"backoff must be a number of seconds, but is {self.backoff!r}.")


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a sync or an async function, also from code that an event loop is running."""
    result = function(*arguments)
    if not inspect.isawaitable(result):
        return result
    import asyncio

    if threading.current_thread().name == _LOOP_THREAD:
        raise UsageError("An async system cannot wait for an async judge. Await its function.")
    with _starting_loop:
        loop = _loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_outcome(result), loop)
    try:
        outcome, error = future.result()
    finally:
        future.cancel()  # After Ctrl-C it would go on in the background, and pay for more calls.
    if error is not None:
        raise error
    return outcome


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaitable, None
    except BaseException as error:  # A `SystemExit` would end the loop, and all waits on it hang.
        return None, error


@cache
def _loop(process: int) -> Any:
    """One loop for the life of a process: an async client's connections belong to their first."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
    return loop


class Caller:
    """Runs jobs, `concurrency` at a time. Leaving its block waits for the calls in flight."""

    def __init__(self, options: CallOptions) -> None:
        self.options = options
        self._pool = ThreadPoolExecutor(options.concurrency, "mushin-llm")
        self._stopping = threading.Event()
        self._first_error: BaseException | None = None
        self._successes = self._in_flight = 0
        self._landing = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)

    def call(self, function: Callable[..., Any], arguments: Callable[[], tuple[Any, ...]]) -> Any:
        """Call `function`, each time with fresh `arguments`, until it works or may not."""
        failures, successes = 0, self._successes
        for attempt in itertools.count(1):
            try:
                return self._attempt(function, arguments())
            except Exception as error:
                # While other calls get through a rate limit, this one only waits for its turn.
                is_limited = status_of(error) == TOO_MANY_REQUESTS and self.options.retries > 0
                if is_limited and failures == self.options.retries:
                    self._await_a_success(successes)
                failures += not (is_limited and self._successes != successes)
                successes = self._successes
                if not may_pass(error) or failures > self.options.retries:
                    if attempt > 1:
                        error.add_note(f"The call was tried {attempt} times; see retries=.")
                    raise
                if self._stopping.wait(pause_after(error, attempt, self.options.backoff)):
                    raise

    def _attempt(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        succeeded = False
        with self._landing:
            self._in_flight += 1
        try:
            result = call(function, *arguments)
            succeeded = True
            return result
        finally:
            with self._landing:
                self._in_flight -= 1
                self._successes += succeeded
                self._landing.notify_all()

    def _await_a_success(self, so_far: int) -> None:
        """Or the end of all calls in flight: those that got through may outlast every retry."""
        with self._landing:
            self._landing.wait_for(lambda: self._successes != so_far or not self._in_flight)

    def each(self, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
        """The results of `jobs`, as they finish. After one fails, no other starts."""
        if self.options.concurrency == 1:
            yield from (job() for job in jobs)
            return
        finished: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
        waiting, running = iter(jobs), 0
        while True:
            # Few are queued, so that a judge's calls get their turn between a system's.
            for job in itertools.islice(waiting, 2 * self.options.concurrency - running):
                future = self._pool.submit(contextvars.copy_context().run, self._guarded, job)
                future.add_done_callback(finished.put)
                running += 1
            if not running:
                return
            future = finished.get()
            running -= 1
            if self._first_error is not None:
                raise self._first_error
            yield future.result()

    def _guarded(self, job: Callable[[], T]) -> T:
        if self._stopping.is_set():
            raise CancelledError
        try:
            return job()
        except BaseException as error:
            self._first_error = self._first_error or error
            self._stopping.set()
            raise
