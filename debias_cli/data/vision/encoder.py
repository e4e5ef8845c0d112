"""An image-and-text model, such as SigLIP or CLIP, which embeds pictures and text in one space."""

import hashlib
import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from torch import Tensor

from debias_cli.base import files
from debias_cli.base.devices import has_bfloat16
from debias_cli.base.errors import DebiasError, first_line, listed
from debias_cli.base.quiet import quietly
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import Manifest
from debias_cli.data.vision.images import ImageInputs
from debias_cli.data.vision.pictures import pictures

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PROCESSOR = "preprocessor_config.json"
PROCESSORS = (PROCESSOR, "processor_config.json")
"""The files that may hold the image settings. transformers 5 nests them inside the second."""
NEEDED = (CONFIG, "tokenizer.json", "tokenizer_config.json")
FILES = [WEIGHTS, *NEEDED, *PROCESSORS, "special_tokens_map.json"]
BLOB = re.compile(r"/models--[^/]+/blobs/([0-9a-f]{64})$")
PAUSES = (1, 2, 4)
"""Seconds to wait before each further attempt at a download."""
PASSING = (408, 429, 500, 502, 503, 504)
"""The HTTP statuses of temporary failures, after which a download is tried again."""
PATCHES = 8
"""Patches along each side. SigLIP is trained on 14, and takes under a third of the time on 8."""


@dataclass(frozen=True)
class Encoder:
    identity: dict[str, str]
    model: Any
    tokenizer: Any
    processor: dict[str, Any]
    runtime: Runtime

    @classmethod
    def open(cls, name: str, runtime: Runtime, allow_bf16: bool = False) -> "Encoder":
        is_fast = allow_bf16 and has_bfloat16(runtime.device)
        folder = _local(name) or _download(name)
        with quietly() as transformers:
            try:
                config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
                model, report = transformers.AutoModel.from_pretrained(
                    folder,
                    config=_with_exact_gelu(config) if is_fast else config,
                    dtype=torch.bfloat16 if is_fast else torch.float32,
                    use_safetensors=True,
                    trust_remote_code=False,
                    output_loading_info=True,
                )
                if report["missing_keys"] or not hasattr(model, "get_text_features"):
                    raise ValueError("it doesn't have both an image tower and a text tower")
                tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
                processor = _image_settings(folder)
            except Exception as error:  # each of the library's loaders has its own errors
                raise DebiasError(
                    f"Can't open the encoder {name}: {first_line(error).rstrip('.')}. The encoder "
                    "must be a SigLIP or CLIP model, with safetensors weights and a "
                    "tokenizer.json."
                ) from error
        model = model.eval().to(runtime.device)
        return cls(_identity(name, folder), model, tokenizer, processor, runtime)

    @staticmethod
    def identify(name: str) -> dict[str, str] | None:
        """Return the encoder's `identity` without loading it, if it is on this machine."""
        return _identity(name, folder) if (folder := _local(name)) else None

    @property
    def side(self) -> int:
        vision = self.model.config.vision_config
        side = PATCHES * vision.patch_size
        return side if self._takes_patches else min(vision.image_size, side)

    @property
    def _takes_patches(self) -> bool:
        """Whether the model takes a picture as a list of patches, as SigLIP 2's NaFlex does."""
        return self.model.config.model_type == "siglip2"

    @property
    def _key(self) -> str:
        """A name for these weights, settings and precision, under which embeddings are cached."""
        precision = str(self.model.dtype).removeprefix("torch.")
        return f"{self.identity['sha256'][:32]}-{self.identity['settings'][:16]}-{precision}"

    def embed(
        self, manifest: Manifest, batches: Sequence[np.ndarray], cache: Path | None
    ) -> Iterator[np.ndarray]:
        """Yield each batch's embeddings, while the next batches of files are being read."""
        size = self.side, self.side

        def read(rows: np.ndarray) -> list[Image.Image]:
            found = pictures(manifest, rows, size[0])
            return [each.resize(size, Image.Resampling.BICUBIC) for each in found]

        are_files = isinstance(manifest.inputs, ImageInputs)  # a Dataset may not be thread-safe
        for small in (self.runtime.prefetched if are_files else map)(read, batches):
            yield self._through(cache, small) if cache else self.images(small)

    def _through(self, cache: Path, small: Sequence[Image.Image]) -> np.ndarray:
        """Embed the pictures that the cache lacks. It names a file after each picture's pixels."""
        paths = [cache / self._key / hashlib.sha256(each.tobytes()).hexdigest() for each in small]
        known = {path: vector for path in paths if (vector := _cached(path)) is not None}
        if missing := {p: each for p, each in zip(paths, small, strict=True) if p not in known}:
            for path, vector in zip(missing, self.images([*missing.values()]), strict=True):
                files.write(path, vector.tobytes())
                known[path] = vector
        return np.stack([known[path] for path in paths])

    @torch.no_grad()
    def images(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """Embed pictures as unit vectors. They are squashed, as a crop loses marks at the edge."""
        size = self.side, self.side
        pixels = np.array([picture.resize(size, Image.Resampling.BICUBIC) for picture in pictures])
        inputs = torch.from_numpy(pixels).to(self.runtime.device).float() / 255
        mean, std = (inputs.new_tensor(self.processor[key]) for key in ("image_mean", "image_std"))
        inputs = ((inputs - mean) / std).permute(0, 3, 1, 2).to(self.model.dtype)
        if not self._takes_patches:
            found = self.model.get_image_features(inputs, interpolate_pos_encoding=True)
            return _unit(found.pooler_output)
        patch = self.model.config.vision_config.patch_size
        grid = inputs.unfold(2, patch, patch).unfold(3, patch, patch)
        patches = grid.permute(0, 2, 3, 4, 5, 1).reshape(len(inputs), PATCHES**2, -1)
        mask = patches.new_ones(patches.shape[:2], dtype=torch.long)
        shapes = mask.new_full((len(inputs), 2), PATCHES)
        return _unit(self.model.get_image_features(patches, mask, shapes).pooler_output)

    def texts(self, prompts: Sequence[str]) -> dict[str, np.ndarray]:
        """Embed prompts as unit vectors, which are cached on disk for each encoder."""
        from huggingface_hub import constants

        cache = Path(constants.HF_ASSETS_CACHE) / "debias" / f"{self._key}.safetensors"
        known: dict[str, np.ndarray] = {}
        with suppress(OSError, SafetensorError):
            known = load_file(cache)
        lowered = dict.fromkeys(prompt.lower() for prompt in prompts)
        if missing := [prompt for prompt in lowered if prompt not in known]:
            known |= zip(missing, self._texts(missing), strict=True)
            with suppress(DebiasError):
                files.write(cache, save(known))
        return {prompt: known[prompt.lower()] for prompt in prompts}

    @torch.no_grad()
    def _texts(self, prompts: list[str]) -> Iterator[np.ndarray]:
        """Embed the prompts one at a time, so that no vector depends on its batch."""
        for done, prompt in enumerate(prompts):
            self.runtime.progress("Encoding the text prompts", done, len(prompts))
            yield _unit(prompt_embedding(self.model, self.tokenizer, prompt))[0]
        self.runtime.progress("Encoding the text prompts", len(prompts), len(prompts))


def prompt_embedding(model: Any, tokenizer: Any, prompt: str) -> Tensor:
    """Return the text tower's embedding of one prompt, as a batch of one.

    SigLIP needs padding to the full length. The text is put in lower case because these models
    are trained on that, and SigLIP 2's tokenizer keeps capitals.
    """
    length = model.config.text_config.max_position_embeddings
    ids = tokenizer(prompt.lower(), padding="max_length", max_length=length, truncation=True)
    inputs = torch.tensor([ids["input_ids"]], device=model.device)
    return model.get_text_features(inputs).pooler_output


def _with_exact_gelu(config: Any) -> Any:
    """Replace the image tower's approximation of GELU, which a CPU computes five times as slowly.

    The two differ by less than bfloat16 rounds away.
    """
    vision: Any = getattr(config, "vision_config", None)
    if getattr(vision, "hidden_act", None) == "gelu_pytorch_tanh":
        vision.hidden_act = "gelu"
    return config


def _unit(embeddings: Tensor) -> np.ndarray:
    return F.normalize(embeddings.float()).cpu().numpy()


def _cached(path: Path) -> np.ndarray | None:
    """Return the embedding in a file, or None if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        vector = np.frombuffer(path.read_bytes(), np.float32)
        return vector if abs(np.linalg.norm(vector) - 1) < 1e-5 else None
    return None


def _image_settings(folder: Path) -> dict[str, Any]:
    """Read the mean and the deviation by which pixels are normalised."""
    for file in filter(Path.exists, (folder / name for name in PROCESSORS)):
        saved = json.loads(file.read_bytes())
        if {"image_mean", "image_std"} <= (settings := saved.get("image_processor", saved)).keys():
            return settings
    raise ValueError(f"it has no image_mean and image_std in a {' or a '.join(PROCESSORS)}")


def _identity(name: str, folder: Path) -> dict[str, str]:
    weights, settings = (_sha256(folder.glob(kind)) for kind in ("*.safetensors", "*.json"))
    return {"name": name, "sha256": weights, "settings": settings}


def _sha256(paths: Iterator[Path]) -> str:
    """Hash some files. The hub's cache names a large file after its hash, which saves a second."""
    digest, found = hashlib.sha256(), sorted(paths)
    if len(found) == 1 and (blob := BLOB.search(found[0].resolve().as_posix())):
        return blob[1]
    for path in found:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _local(name: str) -> Path | None:
    """Return the encoder's own folder or its folder in the hub's cache, if it has either."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    with suppress(Exception):
        return _whole(snapshot_download(name, allow_patterns=FILES, local_files_only=True))
    return None


def _download(name: str) -> Path:
    """Download the model into the hub's cache, and return its folder there."""
    pauses = iter(PAUSES)
    while True:
        try:
            return _fetch(name)
        except Exception as error:  # The error may come from the hub, the network or the disk.
            if not (_may_pass(error) and (pause := next(pauses, None)) is not None):
                reason = error if isinstance(error, DebiasError) else type(error).__name__
                raise DebiasError(
                    f"Can't find the encoder {name} on this machine, or fetch its {WEIGHTS} and "
                    f"its settings from the Hugging Face Hub ({reason}). Check the name and the "
                    "connection, or give --encoder a folder."
                ) from error
        time.sleep(pause)


def _fetch(name: str) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, snapshot_download

    size = get_hf_file_metadata(hf_hub_url(name, WEIGHTS)).size or 0
    log.info(
        "Downloading the encoder %s (%d MB) from the Hugging Face Hub. This image-and-text model "
        "names shortcuts, and is downloaded only once. To audit without it, give --encoder none.",
        *(name, size // 10**6),
    )
    return _whole(snapshot_download(name, allow_patterns=FILES))


def _whole(snapshot: Any) -> Path:
    """Return the folder if no file is missing. The hub may return an interrupted download."""
    held = {file.name for file in Path(snapshot).iterdir()}
    lacking = {WEIGHTS, *NEEDED, *([] if held & {*PROCESSORS} else [PROCESSOR])} - held
    if lacking:
        raise DebiasError(f"there is no {listed(sorted(lacking))}")
    return Path(snapshot)


def _may_pass(error: BaseException) -> bool:
    """Return whether a failure may be temporary. The hub retries only some of its own requests."""
    from huggingface_hub.errors import HFValidationError, OfflineModeIsEnabled

    if (response := getattr(error, "response", None)) is not None:
        return response.status_code in PASSING
    return not isinstance(error, HFValidationError | OfflineModeIsEnabled)
