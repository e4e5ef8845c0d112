"""Arguments and options, declared once so that each means the same in every command."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from debias_cli.base.options.declaration import flag
from debias_cli.base.options.keywords import InputOptions, Options
from debias_cli.base.options.loading import OfData, as_typed
from debias_cli.base.options.settings import AUTO, Settings
from debias_cli.cli.config_file import VAL, read_config
from debias_cli.cli.console import reporting
from debias_cli.training.methods.all_settings import OPTIONS, SETTINGS
from debias_cli.training.methods.registry import METHODS

MACHINE = ("batch_size", "device", "workers")
_METHODS = ", ".join([AUTO, *METHODS])
_CONFIGURED = "debias.configured"
"""The key under which a command's context holds the settings from its config file."""
_COLUMNS = ("group", "column", "environment")

Command = Callable[..., None]


def option(text: str, metavar: str, panel: str | None = None, default: object = None) -> Any:
    shown = False if default is None else str(default)
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=shown)


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="The classifier: a checkpoint file, a model folder, or a Hugging Face Hub name.",
    ),
]
Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="The labelled examples: a folder with a subfolder for each class, or a table of "
        "labels with image paths or texts.",
    ),
]
Folder = Annotated[
    Path,
    typer.Argument(metavar="DIR", help="The run folder: the --out of an earlier command."),
]
Out = Annotated[Path, option("The run folder, in which the results are written.", "DIR")]
Methods = Annotated[
    list[str] | None,
    option(
        f"How to repair the model: {_METHODS}. auto prunes it, and also trains it if the audit "
        "confirms a shortcut. Repeat the option to train several and export the best.",
        "METHOD",
        default=AUTO,
    ),
]
Ready = Annotated[
    list[str] | None,
    option(
        "Work only on the model that this method made. Can be repeated.",
        "METHOD",
        default="all that are ready",
    ),
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        metavar="NAME",
        help="A name for the model that one --method makes, so that variants with different "
        "settings can share a run folder. By default it takes the method's name.",
    ),
]
Config = Annotated[
    Path | None,
    option(
        'A TOML file of options, with lines such as arch = "resnet50". Options on the command line '
        "override it.",
        "FILE",
    ),
]

Group = Annotated[
    list[str] | None,
    option(
        "A column of the table, such as the background or the hospital. Each class is scored "
        "separately for each of its values. Can be repeated.",
        "COL",
    ),
]
Cross = Annotated[
    bool,
    typer.Option(
        "--cross",
        help="Make a group of every combination of the --group columns' values, instead of taking "
        "the columns one at a time.",
    ),
]
Split = Annotated[
    str | None,
    option(
        "The split to score: train, val, test or all.",
        "NAME",
        default="test, or all if the data has no splits",
    ),
]
Scored = Annotated[
    Path | None,
    typer.Option(
        "--data", metavar="DATA", help="Also score the models on this data, as evaluate would."
    ),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print the result as one JSON document instead of text.")
]
Report = Annotated[
    bool, typer.Option("--report/--no-report", help="Whether to write DIR/report.html.")
]
Val = Annotated[
    Path | None,
    option(
        "A separate folder or table of validation examples, which the model wasn't trained on. It "
        "replaces any validation split in DATA.",
        "DATA",
        OfData.panel,
    ),
]


def taking(*names: str, but: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command these declared options as flags. It reads their values through `given`."""
    flags = {name: _flag(name) for name in OPTIONS if name in names and name not in but}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def extended(context: typer.Context, **arguments: Any) -> None:
            if config := arguments.get("config"):
                with reporting():
                    _take_config(context, config)
            if VAL in arguments and (val := context.params[VAL]):
                arguments[VAL] = Path(val)
            command(context, **{n: value for n, value in arguments.items() if n not in flags})

        own = inspect.signature(command, eval_str=True)
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in flags.items()
        ]
        parameters = [*own.parameters.values(), *more]
        extended.__dict__["__signature__"] = own.replace(parameters=parameters)
        extended.__annotations__ = {each.name: each.annotation for each in parameters}
        return extended

    return decorate


def _flag(name: str) -> Any:
    """Return the annotation from which Typer makes a declared option's flag."""
    declared, kind, default, panel = OPTIONS[name]
    if kind is bool:
        switch = f"{flag(name)}/{flag(f'no_{name}')}" if default is None else flag(name)
        return Annotated[
            bool | None,
            typer.Option(switch, help=declared.help, rich_help_panel=panel, show_default=False),
        ]
    kind, text = kind if kind in (int, float) and not declared.expects else str, declared.help
    choices = OPTIONS[name].choices
    if not all(choice in text for choice in choices):
        text = f"{text.rstrip('.')}: {', '.join(choices[:-1])} or {choices[-1]}."
    metavar = declared.metavar or {int: "N", float: "F"}.get(
        kind, "COL" if name.endswith(_COLUMNS) else "NAME"
    )
    if default == [] and name != "mix":
        kind, text = list[str], f"{text} Can be repeated."
    return Annotated[
        kind | None,
        option(text, metavar, panel, declared.shown or (None if default == [] else default)),
    ]


def _take_config(context: typer.Context, config: Path) -> None:
    """Add a config file's options to the command's, as if they had been typed.

    One file serves every command, so an option for MODEL or DATA that this one lacks is passed
    over. Every setting is kept, and each stage picks out its own.
    """
    for name, value in read_config(config, _chosen(context)).items():
        if name in SETTINGS:
            context.meta.setdefault(_CONFIGURED, {})[name] = value
        elif name in context.params:
            context.params[name] = value


def _chosen(context: typer.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if value not in (None, (), [])}


def given(context: typer.Context, among: Collection[str] = OPTIONS) -> InputOptions:
    """Return the options that the user chose, on the command line or in a config file."""
    chosen = context.meta.get(_CONFIGURED, {}) | _chosen(context)
    return cast(InputOptions, {name: chosen[name] for name in among if name in chosen})


def settings(context: typer.Context) -> Options:
    return given(context, SETTINGS)


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Return these options as the words that a user would type."""
    words = []
    for name, value in options.items():
        words.append(flag(f"no_{name}" if value is False else name))
        if not isinstance(value, bool):
            words.append(as_typed(value) if isinstance(value, list | tuple) else str(value))
    return words


def selection(context: typer.Context) -> list[str]:
    """Return the options with which the next command would select a model in the same way."""
    chosen = Settings.of(given(context))
    words = [word for column in chosen.select_group for word in ("--select-group", column)]
    bound = chosen.max_accuracy_drop
    return words if bound is None else [*words, "--max-accuracy-drop", str(bound)]


def choice(methods: list[str] | None, name: str | None) -> list[str]:
    """Return the options that choose the same candidates in the next command."""
    return ["--name", name] if name else [word for m in methods or () for word in ("--method", m)]
