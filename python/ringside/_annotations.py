"""What a program says about itself. All of it applies to the calling thread."""

from __future__ import annotations

import contextlib
import errno
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

from ringside._library import annotate, c_text

Function = TypeVar("Function", bound=Callable[..., Any])

_ADVICE = {
    errno.ENAMETOOLONG: "a name may have 255 bytes; shorten it",
    errno.EOVERFLOW: "ranges nest at most 64 deep; leave the inner ones out",
    errno.EINVAL: "this thread has nothing open; end it on the thread that began it",
}


class Range(contextlib.ContextDecorator):
    def __init__(self, name: str) -> None:
        self._name = c_text(name)

    def __enter__(self) -> None:
        annotate("range_push", self._name, advice=_ADVICE)

    def __exit__(self, *_: object) -> None:
        annotate("range_pop", advice=_ADVICE)

    def __call__(self, function: Function) -> Function:
        kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(is_kind(function) for is_kind in kinds):
            raise TypeError("this function returns before it runs: use `with ringside.range` inside it")
        return super().__call__(function)


@overload
def range(name: str) -> Range: ...
@overload
def range(name: Function) -> Function: ...
def range(name: str | Function) -> Range | Function:
    """A named span: `with range("name"):`, `@range("name")`, or `@range` for the function's name."""
    return Range(name) if isinstance(name, str) else Range(name.__qualname__)(name)


def mark(name: str) -> None:
    """A named moment."""
    annotate("mark", c_text(name), advice=_ADVICE)


@contextlib.contextmanager
def leave_out() -> Iterator[None]:
    """Keeps the operations that are called inside it out of traces. Also a decorator."""
    annotate("leave_out_begin")
    try:
        yield
    finally:
        annotate("leave_out_end", advice=_ADVICE)
