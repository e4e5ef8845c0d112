import typer

from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import reporting
from debias_cli.training.methods.all_settings import OPTIONS


@o.taking(*OPTIONS)
def run(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    out: o.Out,
    method: o.Methods = None,
    name: o.Name = None,
    report: o.Report = True,
    verbose: views.Verbose = False,
    as_json: o.Json = False,
    val: o.Val = None,
    config: o.Config = None,
) -> None:
    """Find the shortcuts that a model relies on, repair it, and say whether to ship it."""
    with reporting() as progress:
        from debias_cli.api import all_stages
        from debias_cli.recipe.embed import Inputs

        inputs, given = Inputs(model, data, val, {}), o.given(context)
        show = views.stage if verbose and not as_json else lambda _: None
        repair = all_stages(inputs, out, method or (), name, report, given, progress, show)
        views.exported(repair, verbose, as_json)
