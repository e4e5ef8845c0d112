"""Opening a SigLIP or CLIP model as a zero-shot classifier: its image tower, with a linear head.

transformers' own classifiers for these models average the patches, and leave out the pooling that
the text tower was trained against. So the tower is loaded into timm's ViT, which keeps it, and
which transformers loads as an image classifier too.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.quiet import quietly
from debias_cli.data.vision.encoder import prompt_embedding
from debias_cli.data.vision.preprocessing import Preprocessing, trial_picture
from debias_cli.models import hub, transformers_format
from debias_cli.models.model_format import Model
from debias_cli.models.state_dict import dtypes_of
from debias_cli.models.timm_format import TimmFormat

TEMPLATE = "This is a photo of {}."
ARCHITECTURES = {"siglip": "vit_base_patch16_siglip_224", "clip": "vit_base_patch16_clip_224"}
"""For each kind of model, a timm architecture that differs from it only in its sizes."""
ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_tanh"}
"""The activations that timm knows by another name."""
LAYERS = {
    "patch_embed.proj": "embeddings.patch_embedding",
    "norm_pre": "pre_layrnorm",
    "norm": "post_layernorm",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
    "attn_pool.mlp.fc1": "head.mlp.fc1",
    "attn_pool.mlp.fc2": "head.mlp.fc2",
}
IN_BLOCKS = {"norm1": "layer_norm1", "norm2": "layer_norm2", "attn.proj": "self_attn.out_proj"}
"""These two tables give transformers' name for each of timm's layers."""
TOLERANCE = 1e-3


def is_zero_shot(config: Mapping[str, Any]) -> bool:
    """Return whether a config.json is that of a model with an image tower and a text tower."""
    is_classifier = any("Classification" in name for name in config.get("architectures") or ())
    return config.get("model_type") in ARCHITECTURES and not is_classifier


@torch.no_grad()
def read(source: str, options: LoadOptions) -> Model:
    """Return the classifier whose head holds the embedding of each class's prompt."""
    prompts = _prompts(source, options)
    name, revision = hub.located(source)
    with quietly(source) as transformers:
        both, report = transformers.AutoModel.from_pretrained(
            name, revision=revision, dtype=torch.float32, output_loading_info=True
        )
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name, revision=revision)
    if missing := sorted(report["missing_keys"]):
        raise DebiasError(f"The weights of {source} lack {missing[0]}. Give the whole model.")
    processor = transformers_format.processor_of(source, both.eval().config.vision_config)
    preprocessing, picture = Preprocessing(**processor.to_dict()), processor(trial_picture())[None]

    # A head can't divide by the length of each embedding. That changes no answer, so one length
    # stands for all, and keeps the probabilities close to the model's own.
    image = both.get_image_features(picture).pooler_output
    texts = F.normalize(torch.cat([prompt_embedding(both, tokenizer, each) for each in prompts]))
    head = (texts - texts.mean(dim=0)) * both.logit_scale.exp() / image.norm()
    projection = getattr(both, "visual_projection", None)

    config = _config(both.config, len(prompts), preprocessing)
    network = timm.create_model(
        config["architecture"],
        num_classes=len(prompts),
        pretrained_cfg_overlay=config["pretrained_cfg"],
        **config["model_args"],
    ).eval()
    tensors = _tower(network, both.vision_model.state_dict())
    tensors["head.weight"] = head if projection is None else head @ projection.weight
    network.load_state_dict(tensors | {"head.bias": torch.zeros(len(prompts))})
    if not torch.allclose(network(picture), image @ head.T, TOLERANCE, TOLERANCE):
        raise DebiasError(
            f"The image tower of {source} differs from the usual one of its kind, so debias can't "
            "make a classifier of it. Train a head on it, and give that model."
        )
    form = TimmFormat(config, transformers_format.LOADING)
    dtypes = dtypes_of(network.state_dict())
    return Model(network, dtypes, form, preprocessing, options.classes, prompts=prompts)


def _prompts(source: str, options: LoadOptions) -> Sequence[str]:
    classes = options.classes or ()
    if len(classes) < 2 or options.multi_label:
        raise DebiasError(
            f"{source} is a zero-shot model, which picks the one name that best describes a "
            'picture. Give two names or more, as they are in DATA, with --classes "cat,dog".'
        )
    phrases = options.prompts or [name.replace("_", " ") for name in classes]
    if len(phrases) != len(classes):
        raise DebiasError(
            f"There are {len(classes)} classes, but --prompts has {len(phrases)}. Give one for "
            "each class, in the order of --classes."
        )
    return [TEMPLATE.format(phrase) for phrase in phrases]


def _config(config: Any, classes: int, preprocessing: Preprocessing) -> dict[str, Any]:
    """Return a config.json that both timm and transformers read."""
    vision = config.vision_config
    arguments = {
        "img_size": vision.image_size,
        "patch_size": vision.patch_size,
        "embed_dim": vision.hidden_size,
        "depth": vision.num_hidden_layers,
        "num_heads": vision.num_attention_heads,
        "mlp_ratio": (vision.intermediate_size + 0.5) / vision.hidden_size,  # timm rounds down
        "act_layer": ACTIVATIONS.get(vision.hidden_act, vision.hidden_act),
    }
    described = {
        "model_type": "timm_wrapper",
        "architecture": ARCHITECTURES[config.model_type],
        "num_classes": classes,
        "model_args": arguments,
        "pretrained_cfg": preprocessing.for_timm() | {"fixed_input_size": True},
    }
    return dict(json.loads(json.dumps(described)))


def _tower(network: nn.Module, theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a transformers image tower's tensors, under the names and shapes of timm's."""

    def tensor(key: str) -> Tensor:
        layer, _, kind = key.rpartition(".")
        if key == "pos_embed":
            return theirs["embeddings.position_embedding.weight"][None]
        if key == "cls_token":
            return theirs["embeddings.class_embedding"][None, None]
        if key == "attn_pool.latent":
            return theirs["head.probe"]
        if layer in ("attn_pool.q", "attn_pool.kv"):
            q, *kv = theirs[f"head.attention.in_proj_{kind}"].chunk(3)
            return q if layer.endswith("q") else torch.cat(kv)
        if layer in LAYERS:
            return theirs[f"{LAYERS[layer]}.{kind}"]
        _, number, inner = layer.split(".", 2)
        block = f"encoder.layers.{number}"
        if inner == "attn.qkv":
            return torch.cat([theirs[f"{block}.self_attn.{part}_proj.{kind}"] for part in "qkv"])
        return theirs[f"{block}.{IN_BLOCKS.get(inner, inner)}.{kind}"]

    return {key: tensor(key) for key in network.state_dict() if not key.startswith("head.")}
