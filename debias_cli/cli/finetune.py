import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import tuning, views
from debias_cli.cli.console import finish, reporting


@tuning.of_finetune
def finetune(
    context: typer.Context,
    folder: o.Folder,
    method: o.Ready = None,
    name: o.Name = None,
    images: o.Images = None,
    seed: o.Seed = None,
    config: o.Config = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Train the weights that are left. Pruned ones stay zero."""
    with reporting() as progress:
        run = debias_cli.Run(folder, images=images, progress=progress)
        views.candidates(run.finetune(method or (), name=name, **o.given(context)))
        finish(
            f"The weights are in {folder / 'candidates'}.",
            "export",
            folder,
            *o.choice(method, name),
            *o.selection(context),
        )
