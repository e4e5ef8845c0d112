"""Encoders in each form that transformers saves, and their download from a mock of the Hub."""

import hashlib
import http.server
import json
import threading

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from debias_cli import DebiasError
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime
from debias_cli.data.vision import encoder as encoders
from debias_cli.data.vision.encoder import Encoder

SIZE = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
TEXT, VISION = SIZE | {"vocab_size": 4}, SIZE | {"patch_size": 8}
PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))


def cased_tokenizer():
    words = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "ct": 2, "CT": 3}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")


def opened(folder):
    return Encoder.open(str(folder), Runtime.of(Settings.of({"device": "cpu"})))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A SigLIP whose whole processor is saved, as transformers 5 does."""
    folder = tmp_path_factory.mktemp("encoder")
    config = transformers.SiglipConfig(text_config=TEXT, vision_config=VISION | {"image_size": 32})
    transformers.SiglipModel(config).save_pretrained(folder)
    images = transformers.SiglipImageProcessor(image_mean=[0.1, 0.2, 0.3])
    transformers.SiglipProcessor(images, cased_tokenizer()).save_pretrained(folder)
    return folder


def test_an_encoder_has_one_identity_in_a_folder_and_in_the_hubs_cache(saved, tmp_path):
    weights = (saved / "model.safetensors").read_bytes()
    blob = tmp_path / "models--a--b/blobs" / hashlib.sha256(weights).hexdigest()
    blob.parent.mkdir(parents=True)
    blob.touch()  # its name is enough
    (tmp_path / "model.safetensors").symlink_to(blob)
    assert Encoder.identify(str(tmp_path))["sha256"] == Encoder.identify(str(saved))["sha256"]


def test_the_settings_of_a_whole_processor_are_read(saved):
    assert opened(saved).processor["image_mean"] == [0.1, 0.2, 0.3]
    assert opened(saved).images([PICTURE]).shape == (1, 16)


def test_the_encoder_in_bfloat16_gives_nearly_the_librarys_own_embedding(saved, monkeypatch):
    monkeypatch.setattr(encoders, "has_bfloat16", lambda device: True)
    exact = opened(saved)
    fast = Encoder.open(str(saved), exact.runtime, allow_bf16=True)
    activations = [each.model.config.vision_config.hidden_act for each in (exact, fast)]
    assert activations == ["gelu_pytorch_tanh", "gelu"]
    assert fast.model.dtype == torch.bfloat16
    assert fast.images([PICTURE])[0] @ exact.images([PICTURE])[0] > 0.999


def test_naflex_gives_the_library_s_own_embedding(tmp_path):
    config = transformers.Siglip2Config(text_config=TEXT, vision_config=VISION)
    model = transformers.Siglip2Model(config).eval()
    processor = transformers.Siglip2ImageProcessor(patch_size=8, max_num_patches=64)
    for part in (model, processor, cased_tokenizer()):
        part.save_pretrained(tmp_path)
    with torch.no_grad():
        own = model.get_image_features(**processor(PICTURE, return_tensors="pt")).pooler_output
    wanted = torch.nn.functional.normalize(own).numpy()
    np.testing.assert_allclose(opened(tmp_path).images([PICTURE]), wanted, atol=1e-5)


def test_prompts_are_read_in_lower_case_whatever_the_cache_holds(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path))
    encoder = opened(saved)
    (tmp_path / "debias").mkdir()
    save_file({"CT": np.ones(16, "f")}, tmp_path / "debias" / f"{encoder._key}.safetensors")
    vectors = encoder.texts(["CT", "ct", "other"])
    assert vectors["CT"].tolist() == vectors["ct"].tolist() != vectors["other"].tolist()


@pytest.fixture
def hub(saved, tmp_path, monkeypatch):
    """Serves `saved` on this machine. Each entry of the list that it gives fails one request."""
    failing, commit = [], "a" * 40
    contents = {file.name: file.read_bytes() for file in saved.iterdir()}
    tags = {name: hashlib.sha1(content).hexdigest() for name, content in contents.items()}
    tree = [{"type": "file", "path": n, "size": len(contents[n]), "oid": tags[n]} for n in contents]
    info = {"id": "owner/encoder", "sha": commit, "siblings": [{"rfilename": n} for n in contents]}

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            body = (
                contents.get(name) or json.dumps(tree if "/tree/" in self.path else info).encode()
            )
            fails = failing and failing[0][0] in self.path
            self.send_response(failing.pop(0)[1] if fails else 200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", tags.get(name, commit))
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(encoders, "PAUSES", (0, 0))
    yield failing
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("request_", ["/resolve/", "/api/models/"])
def test_a_download_survives_a_503_and_is_then_cached(hub, saved, request_):
    hub.append((request_, 503))
    assert opened("owner/encoder").identity == opened(saved).identity | {"name": "owner/encoder"}
    assert not hub
    hub.append(("owner/encoder", 404))
    opened("owner/encoder")
    assert hub


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (404, 1)])
def test_only_a_passing_failure_is_retried_and_not_for_ever(hub, status, attempts):
    hub.extend([("/resolve/", status)] * 5)
    with pytest.raises(DebiasError, match="Can't find the encoder owner/encoder"):
        opened("owner/encoder")
    assert len(hub) == 5 - attempts
