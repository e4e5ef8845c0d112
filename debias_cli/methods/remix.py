"""`adjust`, on images whose surroundings, colour and style are mixed with those of others."""

from dataclasses import replace

from debias_cli.methods.adjust import METHOD as ADJUST
from debias_cli.options.settings import MIXES, Mixing

METHOD = replace(
    ADJUST,
    name="remix",
    summary="It learned most from the rows that seem to break the shortcut, and from images that "
    "were mixed with others.",
    takes=(Mixing, *ADJUST.takes),
    defaults={**ADJUST.defaults, "mix": MIXES, "finetune_steps": 240},
)
