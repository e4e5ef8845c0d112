"""The options of the stages that make a candidate. A command takes those of the stages it runs."""

from typing import Annotated, Any

from debias_cli.cli.options import Effort, K, Precision, adding, option
from debias_cli.options.settings import Settings

_D = Settings()
_OWN = "the method's"
_LABELS, _MASK, _TRAINING = "Groups and objectives", "The mask", "Training"
_ONE, _SELECTION = "Of one method", "Selection"


def _kind(kind: Any, text: str, metavar: str, panel: str, default: object = None) -> Any:
    return Annotated[kind | None, option(text, metavar, panel, default)]


def _number(text: str, panel: str, default: object) -> Any:
    return _kind(float, text, "F", panel, default)


TASKSET = {
    "objective": _kind(str, "erm, irm, rex or dro.", "NAME", _LABELS, _D.objective),
    "environment": _kind(str, "The column that the objective compares.", "COL", _LABELS),
    "group": _kind(list[str], "True groups to train on. Can be repeated.", "COL", _LABELS),
    "group_source": _kind(str, "clusters, probe, errors or true.", "KIND", _LABELS, _OWN),
    "k": K,
    "mask": _kind(str, "sensitivity, threshold, gumbel or none.", "KIND", _MASK, _OWN),
    "task_set": _kind(str, "prusc: all rows, or a fixed tenth.", "WHICH", _ONE, _D.task_set),
    "upweight": _number("dcwp: the weight of a hard case.", _ONE, "up to 10"),
    "gamma": _number("afr: how much more a bad fit weighs.", _ONE, _D.gamma),
}
MASK = {
    "sparsity": _number("The share of weights to prune, the head's aside.", _MASK, _D.sparsity),
    "alpha": _number("The Gumbel mask's penalty.", _MASK, "by the network's size"),
    "steps": _kind(int, "Steps of mask learning.", "N", _MASK, _OWN),
    "mask_lr": _number("The mask's learning rate.", _MASK, _OWN),
    "beta": _number("The weight of the contrastive loss.", _MASK, _OWN),
}
FINETUNE = {
    "finetune_steps": _kind(int, "Steps of fine-tuning.", "N", _TRAINING, _OWN),
    "finetune_lr": _number("Fine-tuning's learning rate.", _TRAINING, _OWN),
    "finetune_beta": _number("The weight of the contrastive loss in it.", _TRAINING, _OWN),
    "layers": _kind(str, "What it trains: all, or head.", "WHICH", _TRAINING, _D.layers),
    "eta": _number("sfp: the weight of the penalty on features.", _ONE, _D.eta),
    "minority_share": _number("sfp: the share that breaks the shortcut.", _ONE, "estimated"),
    "trim": _number("sfp: the share of the features' energy to trim.", _ONE, _D.trim),
    "l1": _number("dfr: the penalty on the head's weights.", _ONE, _D.l1),
    "anchor": _number("afr: the pull to the checkpoint's head.", _ONE, _D.anchor),
}
BOTH = {
    "effort": Effort,
    "temperature": _number("The contrastive loss's temperature.", _TRAINING, _OWN),
    "sampling": _kind(str, "Its pairs: prusc, other-class, supcon, dcwp.", "KIND", _TRAINING, _OWN),
    "augment": _kind(str, "none, warp, or flip (warp and mirror).", "KIND", _TRAINING, _OWN),
    "warp": _number("How far images are moved, zoomed and turned.", _TRAINING, _OWN),
    "mix": _kind(str, "remix: some of surroundings,colour,style.", "A,B", _TRAINING, "all three"),
    "precision": Precision,
    "penalty": _number("The weight of irm's or rex's penalty.", _LABELS, "the objective's"),
    "dro_step": _number("How fast dro turns to the worst group.", _LABELS, _D.dro_step),
}
SELECTING = {
    "select_group": _kind(list[str], "True groups of the validation rows.", "COL", _SELECTION),
    "max_accuracy_drop": _number(
        "The most validation accuracy to give up, as a fraction.", _SELECTION, "any"
    ),
}

of_taskset = adding(TASKSET)
of_mask = adding(MASK | BOTH)
of_finetune = adding(FINETUNE | BOTH | SELECTING)
of_export = adding(SELECTING)
of_prune = adding(TASKSET | MASK | FINETUNE | BOTH | SELECTING)
