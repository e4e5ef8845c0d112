"""The options as keyword arguments, for type checkers. A test checks that none is missing."""

from collections.abc import Sequence
from os import PathLike
from typing import TypedDict


class Options(TypedDict, total=False):
    """The settings as keyword arguments. Each is named after its command-line option."""

    seed: int
    batch_size: int
    effort: str
    max_accuracy_drop: float
    select_group: str | Sequence[str]
    k: int
    objective: str
    environment: str
    group: str | Sequence[str]
    penalty: float
    dro_step: float
    group_source: str
    task_set: str
    mask: str
    sparsity: float
    pattern: str
    allow_class_loss: bool
    onnx: bool
    int8: bool
    alpha: float
    steps: int
    mask_lr: float
    beta: float
    temperature: float
    sampling: str
    finetune_steps: int
    finetune_lr: float
    finetune_beta: float
    layers: str
    augment: str
    warp: float
    erase: float
    class_shift: str
    mix: str | Sequence[str]
    precision: str
    eta: float
    minority_share: float
    trim: float
    upweight: float
    l1: float
    gamma: float
    anchor: float
    encoder: str | PathLike[str]
    vocabulary: str | PathLike[str]
    review: str | PathLike[str]
    shortcut: str | Sequence[str]
    device: str
    workers: int


class InputOptions(Options, total=False):
    """The keyword arguments of `Options`, and those that say how to load the model and the data."""

    arch: str
    base: str
    weights_key: str
    trust_pickle: bool
    classes: Sequence[str]
    prompts: Sequence[str]
    multi_label: bool
    keep_class_order: bool
    image_size: int | tuple[int, int]
    crop_pct: float
    crop_mode: str
    interpolation: str
    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool
    feature_layer: str
    probe_layer: str
    max_length: int
    images: str | PathLike[str]
    path_column: str
    text_column: str
    label_column: str
    uncertain: str
    blank: str
    split_column: str
    subject_column: str
    encoding: str
    pixel_range: float | Sequence[float]
    unseen: bool
    skip_unreadable: bool
