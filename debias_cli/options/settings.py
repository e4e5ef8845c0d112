"""The settings that methods share. A method declares its own in its file."""

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from debias_cli.options.declaration import (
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
from debias_cli.options.loading import as_listed, as_typed

AUTO = "auto"
OWN = "the method's"
ENCODER, NO_ENCODER = "google/siglip-base-patch16-224", "none"
NAMED, COLUMN = "shortcut", "column:"
"""The source of groups that --shortcut gives, and what marks a column among its entries."""
_SHORTCUT = 'two or more different values with commas between them, such as "on land,on water"'
MIXES = ("surroundings", "colour", "style", "sharpness", "artefact")
EFFORTS = {"standard": 1.0, "quick": 0.25, "thorough": 3.0}
"""What each multiplies a default number of steps by."""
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
    """Each in one spelling."""
    for place, entry in enumerate(entries):
        if not entry.startswith(COLUMN):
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
    """For an option that has an effect only where that other has one of these values."""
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
        0, "The seed of every random choice.", CLUSTER + TASKSET + TRAINING, 0, 2**63 - 1
    )
    effort: Literal["standard", "quick", "thorough"] = option(
        "standard", "How long to train", TRAINING
    )


class Machine(Section):
    panel = "Machine"
    batch_size: int = option(64, "Images in one forward pass.", EMBED + TRAINING, 1)
    precision: Literal["auto", "float32"] = option(
        "auto", "Whether bfloat16 may be used", EMBED + TRAINING
    )
    device: str = option(AUTO, "auto, cpu, cuda, cuda:N or mps.")
    workers: int | None = option(
        None, "Processes that read images.", (), 0, 256, shown="0 on a CPU, else up to 16"
    )

    @property
    def allow_bf16(self) -> bool:
        return self.precision == AUTO


class Objectives(Section):
    panel = "Groups and objectives"
    objective: Literal["erm", "irm", "rex", "dro"] = option("erm", "The loss", TASKSET)
    environment: str | None = option(
        None, "The column that the objective compares.", TASKSET, unless=_no_objective
    )
    group: Names = option([], "True groups to train on.", TASKSET, unless=_groups_unread)
    penalty: float = option(
        0.0,
        "The weight of irm's or rex's penalty.",
        TRAINING,
        0,
        shown="the objective's",
        unless=_NO_PENALTY,
    )
    dro_step: float = option(
        0.01, "The step size of dro's weights.", TRAINING, 0, 100, _needs("objective", "dro")
    )


class GroupSource(Section):
    panel = Objectives.panel
    group_source: Literal["clusters", "probe", "errors", "true", "shortcut"] = option(
        "probe", "Where groups come from", TASKSET, shown=OWN
    )
    k: int | None = option(
        None,
        "The number of clusters.",
        CLUSTER + TASKSET,
        2,
        shown="8, or two a class",
        unless=_needs("group_source", "clusters"),
    )


class Masking(Section):
    panel = "The mask"
    mask: Literal["threshold", "sensitivity", "gumbel", "none"] = option(
        "threshold", "The pruner", TASKSET, shown=OWN
    )
    sparsity: float = option(
        0.5, "The share of weights to prune, the head's aside.", MASK, 0, 0.99, _no_target
    )
    pattern: Literal["weights", "2:4", "channels"] = option(
        "weights", "What the mask removes", MASK, unless=_UNRANKED
    )
    alpha: float | None = option(
        None,
        "The Gumbel mask's penalty.",
        MASK,
        0,
        shown="by the network's size",
        unless=_needs("mask", "gumbel"),
    )
    steps: int = option(200, "Steps of mask learning.", MASK, 1, None, _UNMASKED, shown=OWN)
    mask_lr: float = option(0.02, "The mask's learning rate.", MASK, 0, unless=_UNMASKED, shown=OWN)


class Contrast(Section):
    panel = "The contrastive loss"
    beta: float = option(1.0, "Its weight in mask learning.", MASK, 0, unless=_UNMASKED, shown=OWN)
    finetune_beta: float = option(
        0.0, "Its weight in fine-tuning.", FINETUNE, 0, unless=head_only, shown=OWN
    )
    temperature: float = option(
        0.3, "Its temperature.", TRAINING, 0.001, unless=_no_contrast, shown=OWN
    )
    sampling: Literal["prusc", "other-class", "supcon", "dcwp"] = option(
        "prusc", "Its pairs", TRAINING, unless=_no_contrast, shown=OWN
    )


class Finetuning(Section):
    panel = "Training"
    finetune_steps: int = option(40, "Steps of fine-tuning.", FINETUNE, 0, shown=OWN)
    finetune_lr: float | None = option(None, "Its learning rate.", FINETUNE, 0, shown=OWN)


class OnImages(Section):
    panel = Finetuning.panel
    layers: Literal["all", "last", "head"] = option("all", "What is fine-tuned", FINETUNE)
    augment: Literal["warp", "flip", "none"] = option(
        "warp", "Augmentation; flip warps too", TRAINING, shown=OWN
    )
    warp: float = option(
        1.0,
        "How far images are moved, zoomed and turned.",
        TRAINING,
        0,
        5,
        _needs("augment", "warp", "flip"),
        shown=OWN,
    )


class Mixing(Section):
    panel = Finetuning.panel
    mix: Annotated[Names, AfterValidator(_mixes)] = option(
        [],
        f"remix: some of {','.join(MIXES)}.",
        TRAINING,
        metavar="A,B",
        shown="what the audit's edits suggest",
        expects=f"none, or some of {', '.join(MIXES)}",
    )


class Selecting(Section):
    """They choose the export, and the point of its trade-off."""

    panel = "Selection"
    select_group: Names = option([], "True groups of the validation rows.", FINETUNE)
    max_accuracy_drop: float | None = option(
        None, "The most validation accuracy to give up, as a fraction.", FINETUNE, 0, 1, shown="any"
    )


class Deploying(Section):
    panel = "Files to deploy"
    allow_class_loss: bool = option(False, "Export a repair even if it gives up a class.")
    onnx: bool = option(False, "Also write DIR/deploy/model.onnx.")
    int8: bool = option(False, "Also write DIR/deploy/model.int8.onnx, quantised.")


class Auditing(Section):
    panel = "Naming the shortcut"
    encoder: Annotated[str | None, BeforeValidator(_path)] = option(
        None,
        "The image-and-text model that reads the words, or none.",
        AUDIT,
        metavar="NAME|FOLDER",
        shown=ENCODER,
    )
    vocabulary: Annotated[str | None, BeforeValidator(_path)] = option(
        None, "A TOML file of more attributes to look for.", metavar="FILE"
    )


class Steering(Section):
    panel = Auditing.panel
    shortcut: Annotated[Names, AfterValidator(_shortcuts)] = option(
        [],
        "A suspected shortcut, as its values in words.",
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
    Mixing,
    Selecting,
    Deploying,
    Auditing,
    Steering,
    Machine,
):
    """Options with the defaults filled in. None stands for a default that depends on the job.

    A method may have other defaults: see `Method.settings`.
    """

    panel = "Of one method"

    @property
    def shortcuts_and_groups(self) -> list[str]:
        """The entries of --shortcut, and then each column of --group as one more."""
        return [*dict.fromkeys([*self.shortcut, *(COLUMN + column for column in self.group)])]
