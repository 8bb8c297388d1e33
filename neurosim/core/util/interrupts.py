"""Defers the KeyboardInterrupt of a Ctrl-C until the program's state is consistent."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


def _get_python_handler() -> Callable[..., Any] | None:
    """The SIGINT handler, if it is a Python function that can raise in this thread."""
    if threading.current_thread() is not threading.main_thread():
        return None
    return handler if callable(handler := signal.getsignal(signal.SIGINT)) else None


class _InterceptingHandler:
    def __init__(self, previous_handler: Callable[..., Any], callback: Callable[[], object]) -> None:
        self._previous_handler = previous_handler
        self._callback = callback

    def __call__(self, *arguments: Any) -> None:
        try:
            self._previous_handler(*arguments)
        except KeyboardInterrupt:
            self._callback()
            signal.signal(signal.SIGINT, self._previous_handler)


@contextlib.contextmanager
def intercept_interrupt(callback: Callable[[], object]) -> Iterator[None]:
    """Within the block, the first Ctrl-C calls `callback` instead of raising KeyboardInterrupt. A second one raises.

    If such blocks are nested, only the callback of the outermost is called.
    """
    previous_handler = _get_python_handler()
    if previous_handler is None or isinstance(previous_handler, _InterceptingHandler):
        yield
        return
    signal.signal(signal.SIGINT, handler := _InterceptingHandler(previous_handler, callback))
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handler:
            signal.signal(signal.SIGINT, previous_handler)


@contextlib.contextmanager
def block_interrupts() -> Iterator[None]:
    """Deliver every Ctrl-C only after the block, which must therefore be short."""
    if (previous_handler := _get_python_handler()) is None:
        yield
        return
    pending_signals: list[int] = []
    signal.signal(signal.SIGINT, lambda signal_number, _: pending_signals.append(signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        for signal_number in pending_signals:
            signal.raise_signal(signal_number)
