"""Plain further training: the control that shows what more steps alone would do."""

from debias_cli.methods.method import Method
from debias_cli.options.settings import OnImages

METHOD = Method(
    name="erm",
    summary="It trained the weights further, and pruned none.",
    takes=(OnImages,),
    defaults={"finetune_steps": 400, "augment": "none"},
)
