"""MRM: Zhang, Ahuja, Xu, Wang and Courville, "Can Subnetwork Structure Be the Key to
Out-of-Distribution Generalization?", arXiv:2106.02890.

The paper retrains the subnetwork from its initial weights. A checkpoint doesn't hold those, so
the subnetwork trains on from where it is.
"""

from debias_cli.base.options.settings import Masking, OnImages
from debias_cli.training.methods.method import Method

METHOD = Method(
    name="mrm",
    summary="It trained on the data as it is, as in MRM.",
    takes=(Masking, OnImages),
    defaults={"beta": 0, "finetune_steps": 200, "augment": "none"},
)
