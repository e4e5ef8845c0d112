import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import finish, reporting


def cluster(
    context: typer.Context,
    folder: o.Folder,
    k: o.K = None,
    seed: o.Seed = None,
    config: o.Config = None,
    device: o.Device = None,
) -> None:
    """Find groups, with k-means and a shallow probe."""
    with reporting() as progress:
        views.clustering(debias_cli.Run(folder, progress=progress).cluster(**o.given(context)))
        finish(f"The clusters are in {folder / 'clusters.csv'}.", "prune", folder)
