"""Arguments and options, declared once so that each means the same in every command."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from debias_cli.options.settings import NAMES, Options, Settings, read_config

_DEFAULTS = Settings()
DATA, _MACHINE = "Data", "Machine"
_METHODS = "auto, adjust, remix, prusc, probe, sfp, erm, mrm, dcwp, dfr or afr. Can be repeated."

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
Seed = Annotated[int | None, option("The seed of every random choice.", "N", None, _DEFAULTS.seed)]

Group = Annotated[list[str] | None, option("A column of true groups. Can be repeated.", "COL")]
Cross = Annotated[bool, typer.Option("--cross", help="Combine the --group columns' values.")]
Split = Annotated[str | None, option("train, val, test or all.", "NAME", default="test")]
Scored = Annotated[
    Path | None, typer.Option("--data", metavar="DATA", help="Data to score the models on.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Report = Annotated[bool, typer.Option("--report/--no-report", help="Write DIR/report.html.")]

Val = Annotated[Path | None, option("Separate validation data.", "DATA", DATA)]
Images = Annotated[
    Path | None,
    option("The folder that image paths start from.", "DIR", DATA, "the table's"),
]

K = Annotated[int | None, option("The number of clusters.", "N", None, "8, or two a class")]
BatchSize = Annotated[
    int | None, option("Images in one forward pass.", "N", _MACHINE, _DEFAULTS.batch_size)
]
Effort = Annotated[
    str | None, option("quick, standard or thorough.", "LEVEL", None, _DEFAULTS.effort)
]
Precision = Annotated[
    str | None,
    option("auto (bfloat16 if native) or float32.", "KIND", _MACHINE, _DEFAULTS.precision),
]
Device = Annotated[
    str | None, option("auto, cpu, cuda, cuda:N or mps.", "NAME", _MACHINE, _DEFAULTS.device)
]
Workers = Annotated[
    int | None, option("Processes that read images.", "N", _MACHINE, "0 on a CPU, else up to 16")
]


def adding(options: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Gives a command these options, by name and annotation. It reads them through `given`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def extended(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if name not in options})

        own = inspect.signature(command, eval_str=True)
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        parameters = [*own.parameters.values(), *more]
        extended.__dict__["__signature__"] = own.replace(parameters=parameters)
        extended.__annotations__ = {each.name: each.annotation for each in parameters}
        return extended

    return decorate


def given(context: typer.Context) -> Options:
    """The settings that the user chose. Commands declare them, and read them only through this."""
    config = context.params.get("config")
    typed = {n: context.params[n] for n in NAMES if context.params.get(n) not in (None, (), [])}
    return cast(Options, (read_config(Path(config)) if config else {}) | typed)


def selection(context: typer.Context) -> list[str]:
    """The options that hold the next command to the same rule of selection."""
    settings = Settings.of(given(context))
    words = [word for column in settings.select_group for word in ("--select-group", column)]
    bound = settings.max_accuracy_drop
    return words if bound is None else [*words, "--max-accuracy-drop", str(bound)]


def choice(methods: list[str] | None, name: str | None) -> list[str]:
    """The options that choose the same candidates in the next command."""
    return ["--name", name] if name else [word for m in methods or () for word in ("--method", m)]
