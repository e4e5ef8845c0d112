"""The settings that methods share. A method declares its own in its file."""

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from debias_cli.base.options.declaration import (
    AUDIT,
    CLUSTER,
    EMBED,
    FINETUNE,
    MASK,
    TASKSET,
    TRAINING,
    Section,
    flag,
    option,
)
from debias_cli.base.options.loading import as_listed, as_typed

AUTO = "auto"
OWN = "set by --method"
ENCODER, NO_ENCODER = "google/siglip-base-patch16-224", "none"
NAMED, COLUMN = "shortcut", "column:"
"""The --group-source that --shortcut implies, and the prefix of a --shortcut that is a column."""
WORDS, PROPERTY = "words:", "text:"
"""The prefixes of a --shortcut that lists words, and of one that names an attribute of texts."""
_SHORTCUT = 'two or more different values with commas between them, such as "on land,on water"'
MIXES = ("surroundings", "colour", "style", "sharpness", "artefact", "words")
EFFORTS = {"standard": 1.0, "quick": 0.25, "thorough": 3.0}
"""The factor by which each --effort multiplies the default number of steps."""
PENALTIES = {"irm": 1.0, "rex": 10.0}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else list(value) if isinstance(value, tuple) else value


Names = Annotated[
    list[str], BeforeValidator(_listed), AfterValidator(lambda names: list(dict.fromkeys(names)))
]


def _mixes(names: list[str]) -> list[str]:
    kinds = set(" ".join(names).lower().replace("color", "colour").replace(",", " ").split())
    if kinds != {"none"} and not kinds <= {*MIXES}:
        raise ValueError
    return [kind for kind in MIXES if kind in kinds]


def _shortcuts(entries: list[str]) -> list[str]:
    """Check that each entry has several different values, and normalise its spelling."""
    for place, entry in enumerate(entries):
        if entry.startswith(WORDS):
            if not (words := [*filter(None, as_listed(entry.removeprefix(WORDS)))]):
                raise ValueError
            entries[place] = WORDS + as_typed(words)
        elif not entry.startswith((COLUMN, PROPERTY)):
            values = as_listed(entry)
            if len({*map(str.casefold, values)}) < max(2, len(values)) or not all(values):
                raise ValueError
            entries[place] = as_typed(values)
    return list(dict.fromkeys(entries))


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _not_steered(given: "Settings") -> str | bool:
    return given.group_source != NAMED and f"--group-source {given.group_source}"


def columns_among(shortcuts: list[str]) -> list[str]:
    return [entry.removeprefix(COLUMN) for entry in shortcuts if entry.startswith(COLUMN)]


def head_only(given: "Settings") -> str | bool:
    return given.layers == "head" and "--layers head"


def _needs(name: str, *values: str) -> Any:
    """Return the `unless` of an option that works only if option `name` has one of `values`."""
    return lambda given: (value := getattr(given, name)) not in values and f"{flag(name)} {value}"


def _no_objective(given: "Settings") -> str | bool:
    return given.objective == "erm" and "no --objective"


def _groups_unread(given: "Settings") -> str | bool:
    overridden = bool(given.environment) and "--environment"
    return given.group_source != "true" and (overridden or _no_objective(given))


def _no_contrast(given: "Settings") -> str | bool:
    in_mask = given.mask != "none" and given.beta
    return not (in_mask or (given.finetune_beta and not head_only(given))) and "no contrastive loss"


def _no_target(given: "Settings") -> str | bool:
    return _UNRANKED(given) or _needs("pattern", "weights", "channels")(given)


_NO_PENALTY, _UNRANKED = _needs("objective", *PENALTIES), _needs("mask", "threshold", "sensitivity")
_UNMASKED = _needs("mask", "threshold", "sensitivity", "gumbel")


class General(Section):
    seed: int = option(
        0, "The seed for all random choices.", CLUSTER + TASKSET + TRAINING, 0, 2**63 - 1
    )
    effort: Literal["standard", "quick", "thorough"] = option(
        "standard",
        "How long to train: quick takes a quarter of the standard number of steps, and thorough "
        "three times as many.",
        TRAINING,
    )


class Machine(Section):
    panel = "Hardware"
    batch_size: int = option(
        64,
        "The number of examples in a batch, over all GPUs together. It is halved if memory runs "
        "out in a single process.",
        EMBED + TRAINING,
        1,
    )
    precision: Literal["auto", "float32"] = option(
        "auto",
        "auto computes in bfloat16 where the hardware supports it, and float32 never does. "
        "Weights and reported scores are always in float32.",
        EMBED + TRAINING,
    )
    device: str = option(
        AUTO, "The device to run on: cpu, cuda, cuda:N or mps. auto prefers CUDA, and then MPS."
    )
    workers: int | None = option(
        None,
        "The number of worker processes that load examples.",
        (),
        0,
        256,
        shown="0 on a CPU, and up to 16 on a GPU",
    )

    @property
    def allow_bf16(self) -> bool:
        return self.precision == AUTO


class Objectives(Section):
    panel = "Group labels and objectives"
    objective: Literal["erm", "irm", "rex", "dro"] = option(
        "erm",
        "The training loss. erm is the mean cross-entropy. irm (IRMv1), rex (V-REx) and dro "
        "(GroupDRO) compare the loss between the values of --environment or --group, so they gain "
        "little on a model that has memorised its training set.",
        TASKSET,
    )
    environment: str | None = option(
        None,
        "The column, such as the hospital, between whose values --objective compares the loss.",
        TASKSET,
        unless=_no_objective,
    )
    group: Names = option(
        [],
        "A column that records the shortcut, such as the background. Training then uses its "
        "values instead of inferring them.",
        TASKSET,
        unless=_groups_unread,
    )
    penalty: float = option(
        0.0,
        "The weight of the penalty under --objective irm or rex.",
        TRAINING,
        0,
        shown=", ".join(f"{weight:g} for {name}" for name, weight in PENALTIES.items()),
        unless=_NO_PENALTY,
    )
    dro_step: float = option(
        0.01,
        "How quickly --objective dro shifts weight to the groups with a high loss.",
        TRAINING,
        0,
        100,
        _needs("objective", "dro"),
    )


class GroupSource(Section):
    panel = Objectives.panel
    group_source: Literal["clusters", "probe", "errors", "true", "shortcut"] = option(
        "probe",
        "How prusc and dcwp find the examples that break the shortcut: from k-means clusters, the "
        "mistakes of a linear probe on an early layer, the model's own errors, the true groups in "
        "--group, or the words of --shortcut.",
        TASKSET,
        shown=OWN,
    )
    k: int | None = option(
        None,
        "The number of k-means clusters of the training examples' embeddings.",
        CLUSTER + TASKSET,
        2,
        shown="at least 8, and two for each class",
        unless=_needs("group_source", "clusters"),
    )


class Masking(Section):
    panel = "Pruning"
    mask: Literal["threshold", "sensitivity", "gumbel", "none"] = option(
        "threshold",
        "How the weights to prune are chosen. threshold and sensitivity learn a mask that reaches "
        "--sparsity, starting from each weight's magnitude or from its effect on the output. "
        "gumbel is the PruSC paper's mask, and none prunes nothing.",
        TASKSET,
        shown=OWN,
    )
    sparsity: float = option(
        0.5,
        "The fraction of convolution and linear weights to prune, up to 0.99. The last layer is "
        "never pruned, and weights that are already zero count towards it.",
        MASK,
        0,
        0.99,
        _no_target,
    )
    pattern: Literal["weights", "2:4", "channels"] = option(
        "weights",
        "What to prune. weights zeroes single weights, which saves no time or space. channels "
        "removes whole channels, for a smaller and faster model. 2:4 zeroes two weights in every "
        "four, for NVIDIA's sparse tensor cores, and takes no --sparsity.",
        MASK,
        unless=_UNRANKED,
    )
    alpha: float | None = option(
        None,
        "The penalty on each weight that --mask gumbel keeps. A higher one prunes more.",
        MASK,
        0,
        shown="0.15 divided by the number of weights",
        unless=_needs("mask", "gumbel"),
    )
    steps: int = option(
        200,
        "The number of training steps for the pruning mask.",
        MASK,
        1,
        None,
        _UNMASKED,
        shown=OWN,
    )
    mask_lr: float = option(
        0.02, "The learning rate of the pruning mask.", MASK, 0, unless=_UNMASKED, shown=OWN
    )


class Contrast(Section):
    panel = "The contrastive loss"
    beta: float = option(
        1.0,
        "The weight of the contrastive loss while the mask is learned. That loss pulls together "
        "the examples of one class, whatever their group.",
        MASK,
        0,
        unless=_UNMASKED,
        shown=OWN,
    )
    finetune_beta: float = option(
        0.0,
        "The weight of the contrastive loss during fine-tuning.",
        FINETUNE,
        0,
        unless=head_only,
        shown=OWN,
    )
    temperature: float = option(
        0.3,
        "The temperature of the contrastive loss.",
        TRAINING,
        0.001,
        unless=_no_contrast,
        shown=OWN,
    )
    sampling: Literal["prusc", "other-class", "supcon", "dcwp"] = option(
        "prusc",
        "Which examples the contrastive loss pushes apart. prusc takes those of the same cluster, "
        "and other-class only those of them that have another class. supcon is the supervised "
        "contrastive loss, and dcwp is that paper's.",
        TRAINING,
        unless=_no_contrast,
        shown=OWN,
    )


class Finetuning(Section):
    panel = "Training"
    finetune_steps: int = option(40, "The number of fine-tuning steps.", FINETUNE, 0, shown=OWN)
    finetune_lr: float | None = option(
        None, "The learning rate of fine-tuning.", FINETUNE, 0, shown=OWN
    )


class OnImages(Section):
    panel = Finetuning.panel
    layers: Literal["all", "last", "head"] = option(
        "all",
        "Which layers to fine-tune: all of them, the last quarter or so, or only the head. last "
        "is much faster with --augment none, since the frozen layers' output is then cached in a "
        "temporary file.",
        FINETUNE,
    )
    augment: Literal["warp", "flip", "none"] = option(
        "warp",
        "How training images are augmented. warp shifts, zooms and rotates them a little, which "
        "also blurs them slightly. flip mirrors them as well, so use it only if that can't change "
        "a class. none turns off --mix too.",
        TRAINING,
        shown=OWN,
    )
    warp: float = option(
        1.0,
        "The strength of --augment. At 1, images shift by up to a sixteenth of a side, zoom by "
        "10% and rotate by 7 degrees.",
        TRAINING,
        0,
        5,
        _needs("augment", "warp", "flip"),
        shown=OWN,
    )
    erase: float = option(
        0.0,
        "The share of the training images in which a rectangle is blanked, of up to half of each "
        "side. Give 0 if the class shows only in one small spot.",
        TRAINING,
        0,
        1,
        _needs("augment", "warp", "flip"),
        shown=OWN,
    )


class Shifting(Section):
    panel = Finetuning.panel
    class_shift: Literal["even", "none"] = option(
        "none",
        "How prusc ends. even shifts the last layer's bias until the classes do about equally well "
        "on the validation split, if you gave one, and none leaves it as it was trained.",
        FINETUNE,
        shown=OWN,
    )


class Mixing(Section):
    panel = Finetuning.panel
    mix: Annotated[Names, AfterValidator(_mixes)] = option(
        [],
        "What remix varies in the training inputs, so that the model can't rely on it: none, or "
        f"some of {', '.join(MIXES)}.",
        TRAINING,
        metavar="A,B",
        shown="whatever changed the model's answers in the audit",
        expects=f"none, or some of {', '.join(MIXES)}",
    )


class Selecting(Section):
    """The options that decide which model is exported, and how much accuracy it may give up."""

    panel = "Choosing the model to export"
    select_group: Names = option(
        [],
        "A column of true groups by which to choose the model to export, instead of inferred "
        "groups. Only the validation examples need a value.",
        FINETUNE,
    )
    max_accuracy_drop: float | None = option(
        None,
        "The most validation accuracy that the repair may cost, as a fraction such as 0.02.",
        FINETUNE,
        0,
        1,
        shown="no limit",
    )


class Deploying(Section):
    panel = "Files to deploy"
    allow_class_loss: bool = option(
        False, "Export a repaired model even if some class loses more than half of its accuracy."
    )
    onnx: bool = option(False, "Also export the model as DIR/deploy/model.onnx.")
    int8: bool = option(
        False, "Also export the model quantised to 8 bits, as DIR/deploy/model.int8.onnx."
    )


class Auditing(Section):
    panel = "Finding the shortcut"
    encoder: Annotated[str | None, BeforeValidator(_path)] = option(
        None,
        "The SigLIP or CLIP model that describes the images in words, as a Hugging Face Hub name "
        "or a folder. Give none to work without one. The variable DEBIAS_ENCODER sets the "
        "default.",
        AUDIT,
        metavar="NAME|FOLDER",
        shown=ENCODER,
    )
    vocabulary: Annotated[str | None, BeforeValidator(_path)] = option(
        None,
        "A TOML file of your own attributes for the audit to look for: phrases that describe "
        "images, or lists of words for texts.",
        metavar="FILE",
    )
    review: Annotated[str | None, BeforeValidator(_path)] = option(
        None,
        "A TOML file of your decisions on the shortcuts, which audit.html and debias review write. "
        "One that it accepts is repaired and tested, and one that it ignores never is.",
        metavar="FILE",
    )


class Steering(Section):
    panel = Auditing.panel
    shortcut: Annotated[Names, AfterValidator(_shortcuts)] = option(
        [],
        'A shortcut that you suspect, given as its values in words, such as "on land,on water". '
        "Write column:NAME to use a column of the table. For a text classifier, write words:A,B "
        "for a list of words, or text:NAME for an attribute such as length or negation.",
        TASKSET,
        metavar="A,B",
        expects=_SHORTCUT,
        unless=_not_steered,
    )


class Settings(
    General,
    Objectives,
    GroupSource,
    Masking,
    Contrast,
    Finetuning,
    OnImages,
    Shifting,
    Mixing,
    Selecting,
    Deploying,
    Auditing,
    Steering,
    Machine,
):
    """All the shared settings. None stands for a default that depends on the model or the data.

    A method may have other defaults: see `Method.settings`.
    """

    panel = "Options of a single method"

    @property
    def shortcuts_and_groups(self) -> list[str]:
        """The entries of --shortcut, followed by an entry for each column of --group."""
        return [*dict.fromkeys([*self.shortcut, *(COLUMN + column for column in self.group)])]
