import typer

import debias_cli
from debias_cli.cli import inputs, tuning, views
from debias_cli.cli import options as o
from debias_cli.cli.console import reporting
from debias_cli.options.loading import separate


@inputs.with_options()
@tuning.of_prune
def run(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    out: o.Out,
    method: o.Methods = None,
    name: o.Name = None,
    report: o.Report = True,
    val: o.Val = None,
    seed: o.Seed = None,
    config: o.Config = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Repair a checkpoint: embed, cluster and prune."""
    with reporting() as progress:
        from debias_cli.run import candidates, usage
        from debias_cli.run.lock import locked

        given = inputs.given(context)
        _, settings = separate(given)
        usage.check(candidates.named(method or (), name), settings)  # before the embedding
        with locked(out.expanduser()):
            started = debias_cli.embed(model, data, out, val=val, progress=progress, **given)
            views.overview(started.overview())
            views.clustering(started.cluster(**settings))
            views.exported(started.prune(method or (), name=name, report=report, **settings))
