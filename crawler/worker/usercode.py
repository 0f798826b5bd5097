"""Calling the user's code: `async def` on the event loop, `def` off it, both with a deadline."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from crawler.errors import CrawlerError, UsageError, explain
from crawler.threads import Overdue, Threads


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def call(
    function: Callable[[Any], Any],
    argument: Any,
    consume: Callable[[Any], None],
    threads: Threads | None,
    timeout: float,
    each: Callable[[Any], None] | None = None,
) -> None:
    """Pass what `function` returns to `consume`, on the same thread. Raises `Overdue`.

    With no `threads` it runs on the event loop. What an async generator yields goes to `each`.
    """

    def begin() -> Any:
        result = function(argument)
        if inspect.iscoroutine(result) or inspect.isasyncgen(result):
            return result
        return consume(result)

    if (rest := await threads.run(begin, timeout) if threads else begin()) is None:
        return
    try:
        async with asyncio.timeout(timeout) as deadline:
            if each and inspect.isasyncgen(rest):
                async for value in rest:
                    each(value)
                consume(None)
            else:
                consume(await resolved(rest))
    except TimeoutError:
        if deadline.expired():
            raise Overdue from None
        raise
    except BaseException as error:
        if isinstance(error, Exception | GeneratorExit) or (
            (task := asyncio.current_task()) and task.cancelling()
        ):
            raise
        raise RuntimeError(f"{error!r} was raised").with_traceback(error.__traceback__) from None


@contextmanager
def stopping_on_error(what: str, kind: type[CrawlerError] = UsageError) -> Iterator[None]:
    """For hooks whose failure belongs to no page, and so ends the run."""
    try:
        yield
    except CrawlerError:
        raise
    except Exception as error:
        raise kind(f"{what} failed:\n{explain(error)[1]}") from None
