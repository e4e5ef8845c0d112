"""The commands that each run one stage of a repair."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

import debias_cli
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Auditing, Deploying, Machine, Selecting
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import finish, reporting
from debias_cli.training.methods.all_settings import SETTINGS, of_stage


@contextmanager
def _opened(context: typer.Context, folder: Path) -> Iterator[debias_cli.Run]:
    with reporting() as progress:
        yield debias_cli.Run(folder, images=context.params.get("images"), progress=progress)


@o.taking(*LoadOptions.declared, "seed", *Machine.declared)
def embed(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    out: o.Out,
    val: o.Val = None,
    config: o.Config = None,
) -> None:
    """Start a run folder, and store the model's embedding of every image in it."""
    with reporting() as progress:
        run = debias_cli.embed(model, data, out, val=val, progress=progress, **o.given(context))
        views.overview(run.overview())
        finish(f"The embeddings are in {out}.", "cluster", out)


@o.taking(*of_stage("cluster"), "device")
def cluster(context: typer.Context, folder: o.Folder, config: o.Config = None) -> None:
    """Cluster the embeddings with k-means, and fit a linear probe on an early layer."""
    with _opened(context, folder) as run:
        views.clustering(run.cluster(**o.settings(context)))
        finish(f"The clusters are in {folder / 'clusters.csv'}.", "prune", folder)


@o.taking(*SETTINGS, "images")
def prune(
    context: typer.Context,
    folder: o.Folder,
    method: o.Methods = None,
    name: o.Name = None,
    report: o.Report = True,
    verbose: views.Verbose = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> None:
    """Run taskset, mask, finetune and export, skipping the steps that are already done."""
    with _opened(context, folder) as run:
        repair = run.prune(method or (), name=name, report=report, **o.settings(context))
        views.exported(repair, verbose, as_json)


@o.taking(*of_stage("taskset"), *Auditing.declared, "images", "device")
def taskset(
    context: typer.Context,
    folder: o.Folder,
    method: o.Methods = None,
    name: o.Name = None,
    config: o.Config = None,
) -> None:
    """Choose the images that each candidate repair will be trained on."""
    with _opened(context, folder) as run:
        sizes = run.taskset(method or (), name=name, **o.settings(context))
        views.tasksets(sizes)
        finish(
            f"The task sets are in {folder / 'candidates'}.",
            "mask" if any(size.masked for size in sizes.values()) else "finetune",
            folder,
            *o.choice(method, name),
        )


@o.taking(*of_stage("mask"), "images", *o.MACHINE)
def mask(
    context: typer.Context,
    folder: o.Folder,
    method: o.Ready = None,
    name: o.Name = None,
    config: o.Config = None,
) -> None:
    """Learn which weights to prune, without changing any of them."""
    with _opened(context, folder) as run:
        views.candidates(run.mask(method or (), name=name, **o.settings(context)))
        finish(
            f"The masks are in {folder / 'candidates'}.",
            "finetune",
            folder,
            *o.choice(method, name),
        )


@o.taking(*of_stage("finetune"), "images", *o.MACHINE)
def finetune(
    context: typer.Context,
    folder: o.Folder,
    method: o.Ready = None,
    name: o.Name = None,
    config: o.Config = None,
) -> None:
    """Fine-tune the weights that were not pruned."""
    with _opened(context, folder) as run:
        views.candidates(run.finetune(method or (), name=name, **o.settings(context)))
        finish(
            f"The weights are in {folder / 'candidates'}.",
            "export",
            folder,
            *o.choice(method, name),
            *o.selection(context),
        )


@o.taking(*Selecting.declared, *Deploying.declared, *Auditing.declared, "images", *o.MACHINE)
def export(
    context: typer.Context,
    folder: o.Folder,
    method: o.Ready = None,
    name: o.Name = None,
    verbose: views.Verbose = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> None:
    """Choose the best candidate, and write it to DIR/model and its figures to DIR/report.json."""
    with _opened(context, folder) as run:
        repair = run.export(method or (), name=name, **o.settings(context))
        views.exported(repair, verbose, as_json)
