"""What a user would try first: a fine-tune with balanced classes and ordinary augmentation."""

import shutil
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from make_beds import DEVICE, flip_and_shift, read_split
from safetensors.torch import save_file

STEPS = 200
"""As many as the default repair takes on 5,000 images, with batches of the same size."""
BATCH = 64
RATE = 3e-4


def fine_tune(bed: Path) -> Path:
    """Fine-tune a bed's checkpoint on its training rows, and return the new model's folder."""
    torch.manual_seed(0)
    _, images, labels = read_split(bed, "train")
    model = timm.create_model(f"local-dir:{bed / 'model'}", pretrained=True)
    model.to(DEVICE, memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, STEPS)
    native_bf16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
    for rows in torch.multinomial(1 / labels.bincount()[labels], STEPS * BATCH, True).split(BATCH):
        inputs = flip_and_shift(images[rows].to(DEVICE))
        with torch.autocast(DEVICE, torch.bfloat16, enabled=native_bf16):
            logits = model(inputs.contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        F.cross_entropy(logits.float(), labels[rows].to(DEVICE)).backward()
        optimiser.step()
        schedule.step()
    folder = Path(shutil.copytree(bed / "model", bed / "quality-plain", dirs_exist_ok=True))
    model.to("cpu", memory_format=torch.contiguous_format)
    save_file(model.state_dict(), folder / "model.safetensors")
    return folder
