"""What is asked of a known trait, such as the setting or a person's sex, that is only mildly tied.

Nearly any class has its favourite places and kinds of subject, which are evidence of it. A repair
gives that evidence up, and makes the model lean harder on any stronger shortcut that was missed.
"""

from collections.abc import Callable
from dataclasses import replace

from debias_cli.auditing.evidence import STRONGLY_ASSOCIATED
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.vocabulary import PLACES

COSTLY = 2 / 3
"""A kind of subject is worth a repair if some group lacks this share of the usual margin."""


def weighed(lead: Lead, edited: Callable[[Lead], Lead]) -> Lead:
    """Return the lead with what its harm says of it, or unchanged if it isn't such a trait.

    A place must flip answers when it is `edited`, and a kind of subject must be costly.
    """
    evidence, attribute = lead.evidence, lead.evidence.attribute
    if evidence.goes_by_model:  # hundreds are tested, and most things move a margin a little
        return replace(lead, is_slight=evidence.margin_lost < COSTLY)
    is_mild = evidence.association < STRONGLY_ASSOCIATED
    if not (lead.is_apart and attribute.trait_of and is_mild) or attribute.external:
        return lead
    if attribute.trait_of != PLACES:
        return replace(lead, is_slight=evidence.margin_lost < COSTLY)
    lead = edited(lead)
    swaps_place = lead.trial and "surroundings" in lead.trial.edit.mixes
    return replace(lead, is_apart=bool(swaps_place and "edit" in lead.support))
