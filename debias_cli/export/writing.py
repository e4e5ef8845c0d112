"""Writing the chosen model and its card, and measuring it as it is read back."""

from dataclasses import replace
from pathlib import Path

from debias_cli.export.card import CARD, model_card
from debias_cli.export.choosing import Choice
from debias_cli.export.describing import Exported
from debias_cli.export.verification import verified


def write(choice: Choice, exported: Exported, summary: str, home: Path) -> Exported:
    """Write the model into the folder `home`, and add the figures that are measured on its file.

    `summary` is a sentence on what its method does.
    """
    selected = choice.selected
    checkpoint, validation = selected.checkpoint, choice.policy.validation
    loaded = checkpoint.write(selected.weights(), home)
    record = verified(exported.record, selected, loaded, choice.check, validation)
    pixel_range = selected.rows.data.options.get("pixel_range")
    card = model_card(record, checkpoint, selected.settings, summary, pixel_range)
    (home / CARD).write_text(card, encoding="utf-8")
    return replace(exported, record=record)
