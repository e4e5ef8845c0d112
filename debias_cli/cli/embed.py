import typer

import debias_cli
from debias_cli.cli import inputs, views
from debias_cli.cli import options as o
from debias_cli.cli.console import finish, reporting


@inputs.with_options()
def embed(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    out: o.Out,
    val: o.Val = None,
    seed: o.Seed = None,
    config: o.Config = None,
    batch_size: o.BatchSize = None,
    precision: o.Precision = None,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Start a run folder with one pass over the data."""
    with reporting() as progress:
        run = debias_cli.embed(
            model,
            data,
            out,
            val=val,
            progress=progress,
            **inputs.given(context),
        )
        views.overview(run.overview())
        finish(f"The embeddings are in {out}.", "cluster", out)
