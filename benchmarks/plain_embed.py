"""The loop that a user would write with timm, which `embed` is timed against.

python benchmarks/plain_embed.py MODEL TABLE OUT --workers 2 --image-size 64
"""

import argparse
import csv
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self, table: Path, transform: object) -> None:
        with table.open() as file:
            self.paths = [table.parent / row["path"] for row in csv.DictReader(file)]
        self.transform = transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[row]).convert("RGB"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "table", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--image-size", type=int, required=True)
    given = parser.parse_args()
    model = timm.create_model(f"local-dir:{given.model}", pretrained=True).eval()
    declared = timm.data.resolve_model_data_config(model) | {"input_size": given.image_size}
    images, parts = Images(given.table, timm.data.create_transform(**declared)), []
    with torch.inference_mode():
        for batch in DataLoader(images, 64, num_workers=given.workers):
            embeddings = model.forward_head(model.forward_features(batch), pre_logits=True)
            parts.append((embeddings, model.get_classifier()(embeddings)))
    torch.save([torch.cat(column) for column in zip(*parts, strict=True)], given.out)
