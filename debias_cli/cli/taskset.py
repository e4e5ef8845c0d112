import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import tuning, views
from debias_cli.cli.console import finish, reporting


@tuning.of_taskset
def taskset(
    context: typer.Context,
    folder: o.Folder,
    method: o.Methods = None,
    name: o.Name = None,
    images: o.Images = None,
    seed: o.Seed = None,
    config: o.Config = None,
) -> None:
    """Define candidates, and choose the rows that each learns from."""
    with reporting() as progress:
        run = debias_cli.Run(folder, images=images, progress=progress)
        sizes = run.taskset(method or (), name=name, **o.given(context))
        views.tasksets(sizes)
        finish(
            f"The task sets are in {folder / 'candidates'}.",
            "mask" if any(size.masked for size in sizes.values()) else "finetune",
            folder,
            *o.choice(method, name),
        )
