import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import finish, reporting


def taskset(
    context: typer.Context,
    folder: o.Folder,
    method: o.Methods = None,
    name: o.Name = None,
    seed: o.Seed = None,
    config: o.Config = None,
) -> None:
    """Choose the balanced rows that a repair learns from."""
    with reporting() as progress:
        run = debias_cli.Run(folder, progress=progress)
        views.tasksets(run.taskset(method or (), name=name, **o.given(context)))
        finish(
            f"The task sets are in {folder / 'candidates'}.",
            "mask",
            folder,
            *o.choice(method, name),
        )
