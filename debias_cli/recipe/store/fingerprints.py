"""Fingerprints of a stage's inputs. Run folders store them, so they hash plain values only."""

import hashlib
import json

import safetensors.torch

from debias_cli.models.checkpoint import Checkpoint
from debias_cli.recipe.store import upgrade

PREPROCESSING = ("image_size", "crop_pct", "crop_mode", "interpolation", "mean", "std", "channels")
"""The hashed fields, listed so that a new field of `Preprocessing` changes no fingerprint."""


def of_checkpoint(checkpoint: Checkpoint, stored: str | None = None) -> str:
    """Return the checkpoint's fingerprint, or `stored` if that is its older fingerprint."""
    model, layers = checkpoint.model, checkpoint.layers
    tensors = checkpoint.weights_of(model.network)
    if model.prompts:  # its head is computed, so the last digits depend on the machine
        del tensors[f"{layers.head.name}.weight"]
    weights = hashlib.sha256(safetensors.torch.save(tensors))
    modules = [(name, type(module).__name__) for name, module in model.network.named_modules()]
    steps = model.preprocessing and [getattr(model.preprocessing, key) for key in PREPROCESSING]
    head, features, early = (
        tap and (tap.name, tap.channel_axis) for tap in (layers.head, layers.features, layers.early)
    )
    plain = steps, (head, layers.twins, features, early, layers.classes, layers.squashed)
    found = []
    for described in (plain, upgrade.first_description(*plain, model.format.library)):
        digest = weights.copy()
        identity = [model.format.architecture, modules, *described, checkpoint.classes]
        identity += ["bgr"] if model.preprocessing and model.preprocessing.bgr else []
        identity += [model.modality.preprocessing_steps()] if model.modality else []
        identity += [layers.joined] if layers.joined else []
        identity += model.prompts
        identity += ["probabilities"] if checkpoint.reworks_probabilities else []
        digest.update(json.dumps(identity).encode())
        found.append(digest.hexdigest())
    return stored if stored and stored in found else found[0]
