"""The methods by name."""

from debias_cli.errors import DebiasError, did_you_mean
from debias_cli.methods.adjust import ADJUST, REMIX
from debias_cli.methods.afr import AFR
from debias_cli.methods.dcwp import DCWP
from debias_cli.methods.dfr import DFR
from debias_cli.methods.erm import ERM
from debias_cli.methods.method import Method
from debias_cli.methods.mrm import MRM
from debias_cli.methods.probe import PROBE
from debias_cli.methods.prusc import PRUSC
from debias_cli.methods.sfp import SFP
from debias_cli.options.settings import AUTO

AUTO_METHODS = (ADJUST, REMIX)
METHODS = {m.name: m for m in (*AUTO_METHODS, PRUSC, PROBE, SFP, ERM, MRM, DCWP, DFR, AFR)}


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
