"""The methods by name."""

from importlib import import_module

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.methods.method import Method
from debias_cli.options.settings import AUTO

MODULES = (
    "refit",
    "adjust",
    "remix",
    "prusc",
    "probe",
    "sfp",
    "erm",
    "mrm",
    "dcwp",
    "dfr",
    "afr",
)
METHODS: dict[str, Method] = {n: import_module(f"{__package__}.{n}").METHOD for n in MODULES}
AUTO_METHODS = METHODS["refit"], METHODS["remix"], METHODS["adjust"]
"""The cheapest, then the one that most often wins: each sets the pace for those after it."""


def methods_named(name: str) -> tuple[Method, ...]:
    if name == AUTO:
        return AUTO_METHODS
    if name not in METHODS:
        valid = [AUTO, *METHODS]
        raise DebiasError(
            f"No method {name!r}. Give --method one of: {', '.join(valid)}."
            f"{did_you_mean(name, valid)}"
        )
    return (METHODS[name],)
