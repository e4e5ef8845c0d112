"""Repairs published models by name, and checks each against its own library. Needs the hub.

python benchmarks/hub_models.py [NAME ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from transformers import AutoModelForImageClassification

VIT, LORA = "google/vit-base-patch16-224", "lora"
NAMES = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50", VIT, LORA]
SHORT = ["--method", "probe", "--steps", "2", "--finetune-steps", "2", "--batch-size", "4"]

# Run in a process in which debias_cli can't be imported.
THEIR_LOGITS = """
import sys
sys.modules["debias_cli"] = None
import torch
from PIL import Image
from safetensors.torch import save_file

library, source, out, *paths = sys.argv[1:]
images = [Image.open(path) for path in paths]
torch.set_grad_enabled(False)
if library == "timm":
    import timm
    model = timm.create_model(source, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    logits = model(torch.stack([transform(image) for image in images]))
elif library == "peft":
    from peft import PeftConfig, PeftModel
    from transformers import AutoImageProcessor, AutoModelForImageClassification
    base = PeftConfig.from_pretrained(source).base_model_name_or_path
    model = PeftModel.from_pretrained(AutoModelForImageClassification.from_pretrained(base), source)
    logits = model(**AutoImageProcessor.from_pretrained(base)(images, return_tensors="pt")).logits
else:
    from transformers import AutoImageProcessor, AutoModelForImageClassification
    load = AutoModelForImageClassification.from_pretrained
    model, report = load(source, output_loading_info=True)
    assert not any(report.values()), report
    logits = model(**AutoImageProcessor.from_pretrained(source)(images, return_tensors="pt")).logits
zeros = torch.cat([(w == 0).flatten() for w in model.parameters() if w.dim() > 1]).float().mean()
save_file({"logits": logits, "zeros": zeros}, out)
"""


def write_data(folder: Path) -> Path:
    """Oblong crops of scikit-learn's two photographs, as ImageNet classes by id and in words."""
    rows = []
    for label, photo in zip(("n03788195", "daisy"), load_sample_images().images, strict=True):
        for number in range(6):
            rows.append((f"{label}-{number}.jpg", label, "train" if number < 4 else "val"))
            Image.fromarray(photo[20 * number :, 30 * number :]).save(folder / rows[-1][0])
    pd.DataFrame(rows, columns=["path", "label", "split"]).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def write_adapter(folder: Path) -> Path:
    """With random weights, so that it changes the logits."""
    targets = {"target_modules": ["q_proj", "v_proj"], "modules_to_save": ["classifier"]}
    base = AutoModelForImageClassification.from_pretrained(VIT)
    get_peft_model(base, LoraConfig(init_lora_weights=False, **targets)).save_pretrained(folder)
    return folder


def python(*arguments: object) -> None:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def compare(model: str | Path, library: str, table: Path, out: Path) -> dict[str, float]:
    """The largest gap between debias's logits and the library's, and the share of zeros there."""
    python("-m", "debias_cli", "embed", model, table, "--out", out, "--keep-class-order")
    paths = [table.parent / path for path in pd.read_csv(table)["path"]]
    scheme = ("local-dir:" if isinstance(model, Path) else "hf-hub:") if library == "timm" else ""
    python("-c", THEIR_LOGITS, library, f"{scheme}{model}", out / "theirs", *paths)
    ours, theirs = load_file(out / "embeddings/0.safetensors"), load_file(out / "theirs")
    gap = torch.dist(ours["logits"], theirs["logits"], p=torch.inf)
    return {"logit gap": gap.item(), "zeros": theirs["zeros"].item()}


def main() -> None:
    results = {}
    for name in sys.argv[1:] or NAMES:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            table, run = write_data(folder), folder / "run"
            library = "timm" if name.startswith("timm/") else "transformers"
            model, first = (
                (write_adapter(folder / LORA), "peft") if name == LORA else (name, library)
            )
            results[name, "as given"] = compare(model, first, table, run)
            python("-m", "debias_cli", "cluster", run)
            python("-m", "debias_cli", "prune", run, *SHORT)
            results[name, "repaired"] = compare(run / "model", library, table, folder / "again")
    print(pd.DataFrame(results).T.to_string())
    sys.exit(any(result["logit gap"] > 1e-4 for result in results.values()))


if __name__ == "__main__":
    main()
