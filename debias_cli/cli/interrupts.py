"""Making sure that Ctrl-C stops the program, even if a library swallows or converts it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def honoured() -> Iterator[Callable[[], None]]:
    """Turn any error after Ctrl-C into a KeyboardInterrupt.

    Yield a function that raises one if Ctrl-C has been pressed.
    """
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
