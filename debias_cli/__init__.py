"""Repair an image classifier that learned a shortcut, after training and without group labels.

The names in `__all__` are the public interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.keywords import InputOptions, Options

if TYPE_CHECKING:
    from debias_cli.api import Run, audit, embed, repair
    from debias_cli.auditing.findings import Audit, Finding
    from debias_cli.evaluation.results import Evaluation
    from debias_cli.export.repair import Repair
    from debias_cli.recipe.evaluate import evaluate
    from debias_cli.recipe.inspect import inspect
    from debias_cli.recipe.results import Comparison, Inspection

__all__ = [
    "Audit",
    "Comparison",
    "DebiasError",
    "Evaluation",
    "Finding",
    "InputOptions",
    "Inspection",
    "Options",
    "Repair",
    "Run",
    "audit",
    "embed",
    "evaluate",
    "inspect",
    "repair",
]

# Imported on first use: they bring in torch, which `debias --help` must not wait for.
_HOMES = {
    "Audit": "auditing.findings",
    "Comparison": "recipe.results",
    "Evaluation": "evaluation.results",
    "Finding": "auditing.findings",
    "Inspection": "recipe.results",
    "Repair": "export.repair",
    "Run": "api",
    "audit": "api",
    "embed": "api",
    "evaluate": "recipe.evaluate",
    "inspect": "recipe.inspect",
    "repair": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"debias_cli.{_HOMES[name]}"), name)
