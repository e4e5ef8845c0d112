"""A real SigLIP, small enough to learn in a second that land is red and water is blue."""

import json

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

CAPTIONS = {
    0: ["a forest", "woodland", "trees and bushes", "a meadow", "red"],
    2: ["the sea", "a lake", "a shore", "blue"],
}
LENGTH = 8


def make_encoder(folder, seed=0, template="a photo of {}."):
    prompts = [template.format(phrase) for phrases in CAPTIONS.values() for phrase in phrases]
    words = ["<pad>", "<unk>", ".", *sorted({*" ".join(prompts).replace(".", "").split()})]
    splitter = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    splitter.normalizer, splitter.pre_tokenizer = (
        normalizers.Lowercase(),
        pre_tokenizers.Whitespace(),
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>")
    size = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    text = size | {"vocab_size": len(words), "max_position_embeddings": LENGTH}
    text |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    torch.manual_seed(seed)
    model = SiglipModel(
        SiglipConfig(text_config=text, vision_config=size | {"image_size": 32, "patch_size": 8})
    )
    padded = tokenizer(prompts, padding="max_length", max_length=LENGTH, truncation=True)
    ids = torch.tensor(padded["input_ids"])
    channels = torch.tensor([channel for channel, phrases in CAPTIONS.items() for _ in phrases])
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(60):
        pixels = torch.rand(len(ids), 3, 32, 32) * 0.8 - 1
        pixels[np.arange(len(ids)), channels] += 1.2
        output = model(input_ids=ids, pixel_values=pixels)
        wanted = 2.0 * (channels[:, None] == channels) - 1
        optimiser.zero_grad()
        (output.image_embeds @ output.text_embeds.T - wanted).square().mean().backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
