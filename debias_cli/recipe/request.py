"""What a command asks for: its candidates and its settings, checked once before any work."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import AUTO, Settings, columns_among
from debias_cli.base.runtime import Runtime
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.recipe import usage
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.upgrade import STORED_METHODS
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.training.methods.method import Method
from debias_cli.training.methods.registry import AUTO_METHODS, METHODS, methods_named

Methods = str | Sequence[str]
REPAIR, HEAD = AUTO_METHODS[-1].name, "head"


@dataclass(frozen=True)
class Request:
    methods: dict[str, Method]
    """Each candidate's method, by the candidate's name."""
    is_default: bool
    """Whether the user left the choice of method to debias."""
    settings: Settings
    runtime: Runtime
    is_optional: bool = False
    """Whether `remix` is among the methods only as a part of `auto`."""

    @classmethod
    def new(
        cls,
        workspace: Workspace | None,
        methods: Methods,
        name: str | None,
        settings: Settings,
        runtime: Runtime,
    ) -> "Request":
        """Request candidates that start at the taskset stage.

        Without a `workspace`, the run is new.
        """
        chosen = _named(methods, name)
        if {*_method_names(methods)} <= {AUTO} and not name:
            settings = _with_groups_as_shortcuts(settings)
        usage.check(chosen, settings, workspace)
        is_optional = REPAIR in chosen and REPAIR not in _method_names(methods)
        return cls(chosen, _is_default(methods, name), settings, runtime, is_optional)

    @classmethod
    def before(
        cls,
        stage: str,
        folder: RunFolder,
        methods: Methods,
        name: str | None,
        settings: Settings,
        runtime: Runtime,
    ) -> "Request":
        """Request candidates that are ready for `stage`: those named, or else all that are."""
        return cls(
            _ready(folder, stage, methods, name), _is_default(methods, name), settings, runtime
        )

    @property
    def needs_audit(self) -> bool:
        """Whether a task set is made from the audit's groups, from words, or from a review."""
        shortcuts = self.settings.shortcut
        in_words = len(columns_among(shortcuts)) < len(shortcuts)
        in_words |= bool(self.settings.review)
        return in_words or any(method.balances for method in self.methods.values())


def for_zero_shot(methods: dict[str, Method]) -> dict[str, Method]:
    """Put the repair of the head in the place of the default's methods."""
    return {n: m for n, m in methods.items() if m not in AUTO_METHODS} | {HEAD: METHODS[HEAD]}


def _method_names(methods: Methods) -> list[str]:
    return [name.strip().lower() for name in ([methods] if isinstance(methods, str) else methods)]


def _is_default(methods: Methods, name: str | None) -> bool:
    names = _method_names(methods)
    return AUTO in names or not (names or name)


def _with_groups_as_shortcuts(settings: Settings) -> Settings:
    """Treat the columns of --group as shortcuts, and as groups too if the objective needs any."""
    if not settings.group:
        return settings
    are_compared = settings.objective != "erm" and not settings.environment
    groups = settings.group if are_compared else []
    return settings.model_copy(update={"shortcut": settings.shortcuts_and_groups, "group": groups})


def _named(methods: Methods, name: str | None) -> dict[str, Method]:
    """Return the candidates of these methods by name, or those of `auto` if no method is given."""
    found = {m.name: m for given in _method_names(methods) or [AUTO] for m in methods_named(given)}
    if name is None:
        return found
    if len(found) > 1:
        raise DebiasError(
            "--name can name only one repair. Give it with a single --method, other than auto."
        )
    (method,) = found.values()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise DebiasError(
            f"{name!r} isn't a valid folder name on every system. Give a --name of up to 64 "
            "lower-case letters, digits, dots, dashes and underscores."
        )
    if name in {ORIGINAL, AUTO, *METHODS} - {method.name}:
        raise DebiasError(f"The name {name!r} is reserved. Give another --name.")
    return {name: method}


def _ready(folder: RunFolder, stage: str, methods: Methods, name: str | None) -> dict[str, Method]:
    """Return the candidates asked for, or else all that are ready for `stage`."""
    known = {each: STORED_METHODS[method] for each, method in folder.candidates().items()}
    if methods:
        chosen, named = _named(methods, name), _method_names(methods)
        if REPAIR not in (*named, *known) and AUTO in named:
            del chosen[REPAIR]  # the audit found nothing for it to work on
            if folder.model.is_zero_shot and HEAD in known:
                chosen = for_zero_shot(chosen)
    elif name is None:
        chosen = {c: m for c, m in known.items() if folder.is_done(_needed(folder, c, stage))}
        chosen = chosen or known or _named(AUTO, None)  # so that the error names what is missing
    elif name in known:
        chosen = {name: known[name]}
    else:
        chosen = {}
    for candidate, method in chosen.items():
        if known.get(candidate, method) is not method:
            raise DebiasError(
                f"The repair named {candidate} uses the method {known[candidate].name}, not "
                f"{method.name}. Leave out --method, or give another --name."
            )
    if name is not None and name not in known:
        raise DebiasError(
            f"{folder.path} has no repair named {name!r}. First run: debias taskset "
            f"{folder.quoted} --method METHOD --name NAME"
        )
    for candidate in chosen:
        folder.require(_needed(folder, candidate, stage))
    return chosen


def _needed(folder: RunFolder, candidate: str, stage: str) -> str:
    """Return the step of a candidate that must be done before this stage can use it."""
    return f"{candidate}/finetune" if stage == "export" else folder.before(f"{candidate}/{stage}")
