import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import tuning, views
from debias_cli.cli.console import finish, reporting


@tuning.of_mask
def mask(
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
    """Learn which weights to prune. The weights stay frozen."""
    with reporting() as progress:
        run = debias_cli.Run(folder, images=images, progress=progress)
        views.candidates(run.mask(method or (), name=name, **o.given(context)))
        finish(
            f"The masks are in {folder / 'candidates'}.",
            "finetune",
            folder,
            *o.choice(method, name),
        )
