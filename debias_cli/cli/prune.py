import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import tuning, views
from debias_cli.cli.console import reporting


@tuning.of_prune
def prune(
    context: typer.Context,
    folder: o.Folder,
    method: o.Methods = None,
    name: o.Name = None,
    report: o.Report = True,
    images: o.Images = None,
    seed: o.Seed = None,
    config: o.Config = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Train the candidates and export the best."""
    with reporting() as progress:
        run = debias_cli.Run(folder, images=images, progress=progress)
        views.exported(run.prune(method or (), name=name, report=report, **o.given(context)))
