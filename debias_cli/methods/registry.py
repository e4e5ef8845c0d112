"""The methods by name."""

from debias_cli.errors import DebiasError, did_you_mean
from debias_cli.methods.method import Method
from debias_cli.methods.probe import PROBE
from debias_cli.methods.prusc import PRUSC
from debias_cli.settings import AUTO

METHODS = {method.name: method for method in (PRUSC, PROBE)}
AUTO_METHODS = (PRUSC, PROBE)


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
