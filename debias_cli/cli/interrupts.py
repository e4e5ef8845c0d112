"""Ctrl-C, which a library may turn into an error of its own, or swallow."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def honoured() -> Iterator[Callable[[], None]]:
    """After Ctrl-C, any error is an interrupt. So is a call of the function that this yields."""
    pressed = threading.Event()

    def check() -> None:
        if pressed.is_set():
            raise KeyboardInterrupt

    def press(*_: object) -> None:
        pressed.set()
        check()

    usual = signal.default_int_handler
    with ExitStack() as undo:
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGINT) is usual:
            signal.signal(signal.SIGINT, press)
            undo.callback(signal.signal, signal.SIGINT, usual)
        try:
            yield check
        except Exception:
            check()
            raise
