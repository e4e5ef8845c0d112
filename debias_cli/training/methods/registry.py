"""The methods by name."""

from importlib import import_module

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.base.options.settings import AUTO
from debias_cli.training.methods.method import Method

MODULES = (
    "refit",
    "remix",
    "head",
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
AUTO_METHODS = METHODS["refit"], METHODS["remix"]
"""The gentlest model, which trains nothing, and the repair, which needs a shortcut to work on."""


def methods_named(name: str) -> tuple[Method, ...]:
    if name == AUTO:
        return AUTO_METHODS
    if name not in METHODS:
        valid = [AUTO, *METHODS]
        hint = " In place of adjust, give --method remix --mix none." * (name == "adjust")
        raise DebiasError(
            f"No method {name!r}. Give --method one of: {', '.join(valid)}."
            f"{hint or did_you_mean(name, valid)}"
        )
    return (METHODS[name],)
