import typer

import debias_cli
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import reporting


def prune(
    context: typer.Context,
    folder: o.Folder,
    method: o.Methods = None,
    name: o.Name = None,
    report: o.Report = True,
    images: o.Images = None,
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
    """Train the candidates and export the best."""
    with reporting() as progress:
        run = debias_cli.Run(folder, images=images, progress=progress)
        views.exported(run.prune(method or (), name=name, report=report, **o.given(context)))
