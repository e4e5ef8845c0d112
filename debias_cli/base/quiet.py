"""Using the transformers library without its notes and progress bars."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from debias_cli.base.errors import DebiasError


@contextmanager
def quietly(source: str = "") -> Iterator[Any]:
    """Yield the transformers module, with its warnings and progress bars turned off.

    If `source` names what is being loaded, any error in the block becomes a `DebiasError` about it.
    """
    import transformers

    logs = transformers.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:
        if not source:
            raise
        raise DebiasError(
            f"transformers can't load {source}: {' '.join(str(error).split())[:400]}. Check that "
            "its files are complete, and that it is a classifier of images or texts."
        ) from error
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()
