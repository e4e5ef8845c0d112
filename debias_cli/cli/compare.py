import json

import typer

import debias_cli
from debias_cli.base.options.loading import OfData
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import reporting


@o.taking(*OfData.declared, *o.MACHINE)
def compare(
    context: typer.Context,
    folder: o.Folder,
    data: o.Scored = None,
    group: o.Group = None,
    cross: o.Cross = False,
    split: o.Split = None,
    as_json: o.Json = False,
    config: o.Config = None,
) -> None:
    """Compare all of a run folder's trained candidates in one table."""
    with reporting() as progress:
        given = o.given(context)
        run = debias_cli.Run(folder, progress=progress)
        found = run.compare(data, groups=group or (), cross=cross, split=split, **given)
        if as_json:
            typer.echo(json.dumps(found.to_dict(), indent=2))
        else:
            views.comparison(found)
