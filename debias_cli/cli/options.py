"""Arguments and options, declared once so that each means the same in every command."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from debias_cli.cli.config_file import read_config
from debias_cli.methods.all_settings import OPTIONS, SETTINGS
from debias_cli.methods.registry import METHODS
from debias_cli.options.declaration import flag
from debias_cli.options.keywords import InputOptions, Options
from debias_cli.options.loading import OfData, as_typed
from debias_cli.options.settings import AUTO, Settings

MACHINE = ("batch_size", "device", "workers")
_METHODS = f"{', '.join([AUTO, *METHODS])}. Can be repeated."
_COLUMNS = ("group", "column", "environment")

Command = Callable[..., None]


def option(text: str, metavar: str, panel: str | None = None, default: object = None) -> Any:
    shown = False if default is None else str(default)
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=shown)


Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model folder, a checkpoint file or a hub name.")
]
Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="A table of images, or a folder of class folders.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder that embed started.")]
Out = Annotated[Path, option("The run folder to write.", "DIR")]
Methods = Annotated[list[str] | None, option(_METHODS, "METHOD", default="auto")]
Ready = Annotated[list[str] | None, option(_METHODS, "METHOD", default="all that are ready")]
Name = Annotated[
    str | None,
    typer.Option("--name", metavar="NAME", help="The candidate's name, if not its method's."),
]
Config = Annotated[Path | None, option("A TOML file of settings. Options override it.", "FILE")]

Group = Annotated[list[str] | None, option("A column of true groups. Can be repeated.", "COL")]
Cross = Annotated[bool, typer.Option("--cross", help="Combine the --group columns' values.")]
Split = Annotated[str | None, option("train, val, test or all.", "NAME", default="test")]
Scored = Annotated[
    Path | None, typer.Option("--data", metavar="DATA", help="Data to score the models on.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Report = Annotated[bool, typer.Option("--report/--no-report", help="Write DIR/report.html.")]

Val = Annotated[Path | None, option("Separate validation data.", "DATA", OfData.panel)]


def taking(*names: str, but: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command these declared options as flags. It reads them through `given`."""
    flags = {name: _flag(name) for name in OPTIONS if name in names and name not in but}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def extended(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if name not in flags})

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
    declared, kind, default, panel = OPTIONS[name]
    if kind is bool:
        switch = f"{flag(name)}/{flag(f'no_{name}')}" if default is None else flag(name)
        return Annotated[
            bool | None,
            typer.Option(switch, help=declared.help, rich_help_panel=panel, show_default=False),
        ]
    kind, text = kind if kind in (int, float) and not declared.expects else str, declared.help
    if choices := OPTIONS[name].choices:
        text += f": {', '.join(choices[:-1])} or {choices[-1]}."
    metavar = declared.metavar or {int: "N", float: "F"}.get(
        kind, "COL" if name.endswith(_COLUMNS) else "NAME"
    )
    if default == [] and name != "mix":
        kind, text = list[str], f"{text} Can be repeated."
    return Annotated[
        kind | None,
        option(text, metavar, panel, declared.shown or (None if default == [] else default)),
    ]


def given(context: typer.Context, among: Collection[str] = OPTIONS) -> InputOptions:
    """The options that the user chose."""
    config = context.params.get("config")
    typed = {n: context.params[n] for n in among if context.params.get(n) not in (None, (), [])}
    return cast(InputOptions, {**(read_config(Path(config)) if config else {}), **typed})


def settings(context: typer.Context) -> Options:
    return given(context, SETTINGS)


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The same options, as they are typed."""
    words = []
    for name, value in options.items():
        words.append(flag(f"no_{name}" if value is False else name))
        if not isinstance(value, bool):
            words.append(as_typed(value) if isinstance(value, list | tuple) else str(value))
    return words


def selection(context: typer.Context) -> list[str]:
    """The options that hold the next command to the same rule of selection."""
    chosen = Settings.of(given(context))
    words = [word for column in chosen.select_group for word in ("--select-group", column)]
    bound = chosen.max_accuracy_drop
    return words if bound is None else [*words, "--max-accuracy-drop", str(bound)]


def choice(methods: list[str] | None, name: str | None) -> list[str]:
    """The options that choose the same candidates in the next command."""
    return ["--name", name] if name else [word for m in methods or () for word in ("--method", m)]
