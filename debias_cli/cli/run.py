import typer

import debias_cli
from debias_cli.cli import inputs, views
from debias_cli.cli import options as o
from debias_cli.cli.console import reporting
from debias_cli.hints import separate


@inputs.with_options()
def run(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    out: o.Out,
    method: o.Methods = None,
    name: o.Name = None,
    report: o.Report = True,
    val: o.Val = None,
    k: o.K = None,
    sparsity: o.Sparsity = None,
    steps: o.Steps = None,
    mask_lr: o.MaskLr = None,
    beta: o.Beta = None,
    temperature: o.Temperature = None,
    finetune_steps: o.FinetuneSteps = None,
    finetune_lr: o.FinetuneLr = None,
    augment: o.Augment = None,
    seed: o.Seed = None,
    config: o.Config = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Repair a checkpoint: embed, cluster and prune."""
    with reporting() as progress:
        from debias_cli.pipeline import candidates

        candidates.named(method or (), name)  # a misspelt method shouldn't wait for the embedding
        given = inputs.given(context)
        _, settings = separate(given)
        started = debias_cli.embed(model, data, out, val=val, progress=progress, **given)
        views.overview(started.overview())
        views.clustering(started.cluster(**settings))
        views.exported(started.prune(method or (), name=name, report=report, **settings))
