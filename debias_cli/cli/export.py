import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import tuning, views
from debias_cli.cli.console import reporting


@tuning.of_export
def export(
    context: typer.Context,
    folder: o.Folder,
    method: o.Ready = None,
    name: o.Name = None,
    images: o.Images = None,
    config: o.Config = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Write the best candidate to DIR/model, and DIR/report.json."""
    with reporting() as progress:
        run = debias_cli.Run(folder, images=images, progress=progress)
        views.exported(run.export(method or (), name=name, **o.given(context)))
