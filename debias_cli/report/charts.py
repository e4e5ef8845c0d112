"""The page's charts, as data URIs. The user's text stays out of them, in the page's legends."""

import base64
import io
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.trade_off import Option

PALETTE = [colors.to_hex(c) for c in colormaps["tab20"](np.r_[0:14:2, 16:20:2, 1:14:2, 17:20:2])]
OTHER = "#b8b8b8"
MOST_POINTS = 200


def trade_off(options: Sequence[Option], checkpoint: Option, exported: Option) -> str:
    """Plot the model that each bound on the drop in accuracy gives, and the checkpoint."""
    figure, axes = _figure(5.6, 3.6)
    repairs = [each for each in options if each.candidate != ORIGINAL]
    places = [*map(_place, repairs)]
    axes.plot(*zip(*places, strict=True), "o-", color=PALETTE[0], label="repairs, with their bound")
    for number, (option, place) in enumerate(zip(repairs, places, strict=True)):
        text = "no bound" if option.max_accuracy_drop is None else f"{option.max_accuracy_drop:g}"
        offset = (6, 6) if number % 2 == 0 else (-6, -14)
        side = "left" if number % 2 == 0 else "right"
        axes.annotate(text, place, offset, textcoords="offset points", ha=side, color="#555")
    axes.plot(*_place(checkpoint), "s", color="#57606a", label="checkpoint")
    axes.plot(*_place(exported), "o", ms=13, mfc="none", mec="black", label="exported")
    axes.set(xlabel="overall accuracy (%)", ylabel="worst group, estimated (%)")
    axes.margins(0.12)
    axes.legend(frameon=False)
    return _saved(figure)


def _place(model: Option) -> tuple[float, float]:
    return 100 * model.accuracy, 100 * model.estimated_worst_group_accuracy


def zeros_by_layer(shares: Sequence[float]) -> str:
    figure, axes = _figure(4.8, 3)
    axes.bar(np.arange(1, len(shares) + 1), 100 * np.array(shares), color=PALETTE[0])
    axes.set(xlabel="layer, from the input", ylabel="zeros (%)", ylim=(0, 100))
    axes.locator_params("x", integer=True)
    return _saved(figure)


def losses(stages: Mapping[str, pd.DataFrame], but: Collection[str] = ()) -> str:
    """Plot each term of the loss, with the training stages one after another along the axis."""
    figure, axes = _figure(4.8, 3)
    start = 0
    terms: dict[str, str] = {}
    for stage, history in stages.items():
        means = history.groupby(history.index // -(-len(history) // MOST_POINTS)).mean()
        for term in means.columns.drop(["step", *but], errors="ignore"):
            label = None if term in terms else term.replace("_", "-")
            shade = terms.setdefault(term, PALETTE[len(terms)])
            axes.plot(start + means["step"], means[term], color=shade, linewidth=1, label=label)
        axes.axvline(start, color=OTHER, linewidth=0.8)
        axes.text(start, 1.02, stage, transform=axes.get_xaxis_transform(), color="#555")
        start += len(history)
    axes.set(xlabel="step", ylabel="loss", xlim=(0, start), ylim=(min(0, axes.dataLim.y0), None))
    axes.legend(frameon=False)
    return _saved(figure)


def drawn(draw: Callable[[pd.DataFrame, Axes], None], history: pd.DataFrame) -> str:
    figure, axes = _figure(4.8, 3)
    draw(history, axes)
    return _saved(figure)


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _saved(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=180, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
