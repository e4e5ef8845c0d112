"""Plain further training: the control that shows what more steps alone would do."""

from debias_cli.base.options.settings import OnImages
from debias_cli.training.methods.method import Method

METHOD = Method(
    name="erm",
    summary="It trained the weights further, and pruned none.",
    takes=(OnImages,),
    defaults={"finetune_steps": 400, "augment": "none"},
)
