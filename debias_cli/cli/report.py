import typer

import debias_cli
from debias_cli.base.options.loading import OfData
from debias_cli.base.options.settings import Auditing
from debias_cli.cli import options as o
from debias_cli.cli.console import reporting, say


@o.taking(*OfData.declared, *Auditing.declared, "shortcut", *o.MACHINE)
def report(
    context: typer.Context,
    folder: o.Folder,
    data: o.Scored = None,
    group: o.Group = None,
    cross: o.Cross = False,
    split: o.Split = None,
    config: o.Config = None,
) -> None:
    """Draw DIR/report.html again, with saliency maps and pictures of the clusters."""
    with reporting() as progress:
        given = o.given(context)
        run = debias_cli.Run(folder, images=given.get("images"), progress=progress)
        page = run.report(data, groups=group or (), cross=cross, split=split, **given)
        say(f"The report is in {page}. Open it in a browser.")
