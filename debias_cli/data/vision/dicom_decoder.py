"""Decodes compressed DICOM files in a process of its own.

GDCM, the only decoder of lossless JPEG with a permissive licence, aborts or loops for ever on some
damaged files. Here that costs one helper process, and the file can be named and skipped. The
helper runs this file as a script, so it imports nothing from the package.
"""

import atexit
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from threading import Timer

import numpy as np

SECONDS = 30.0
"""The time that any file may take, which covers the helper's start on a busy machine."""
PIXELS_A_SECOND = 200_000
"""A file gets a second more for this many pixels. The slowest decoder is over ten times as fast."""

Helper = subprocess.Popen[bytes]

_idle: dict[int, list[Helper]] = defaultdict(list)
"""The idle helpers, by the process that started them, since a fork must not use its parent's."""


def decode(path: Path, pixels: int) -> np.ndarray | None:
    """Return the file's stored values, or None if they can't be decoded."""
    idle, seconds = _idle[os.getpid()], SECONDS + pixels / PIXELS_A_SECOND
    # An earlier file may have corrupted a reused helper, so a failure counts only in a new one.
    with suppress(IndexError, ChildProcessError):
        return _ask(idle.pop(), path, seconds)
    with suppress(ChildProcessError):
        pipe, command = subprocess.PIPE, [sys.executable, "-P", __file__]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        helper = Helper(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        )
        return _ask(helper, path, seconds)
    return None


def _ask(helper: Helper, path: Path, seconds: float) -> np.ndarray | None:
    assert helper.stdin
    assert helper.stdout
    timer = Timer(seconds, helper.kill)
    timer.daemon = True
    timer.start()
    try:
        pickle.dump(str(path.absolute()), helper.stdin)
        helper.stdin.flush()
        values = pickle.load(helper.stdout)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        _stop(helper)
        raise ChildProcessError from error
    finally:
        timer.cancel()
    _idle[os.getpid()].append(helper)
    return values


def _stop(helper: Helper) -> None:
    with suppress(OSError), helper:  # leaving the block closes its pipes and waits for it
        helper.kill()


@atexit.register
def _stop_idle() -> None:
    for helper in _idle.pop(os.getpid(), []):
        _stop(helper)


def _serve() -> None:
    """Read paths from stdin and write each file's pixel values to stdout, until stdin ends."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # keep a decoder's prints out of the answers
    import pydicom

    with suppress(EOFError):
        while True:
            path, values = pickle.load(sys.stdin.buffer), None
            with suppress(Exception):  # each decoder has its own errors for a broken file
                values = pydicom.dcmread(path, force=True).pixel_array
            pickle.dump(values, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
