"""Plain further training: the control that shows what more steps alone would do."""

from debias_cli.methods.method import ON_IMAGES, Method
from debias_cli.training.taskset import as_it_is

ERM = Method(
    name="erm",
    summary="It trained the weights further, and pruned none.",
    taskset=lambda found, *_: as_it_is(found),
    options=ON_IMAGES,
    defaults={"finetune_steps": 400, "augment": "none"},
)
