"""Models by their hub names, from a cache laid out as the hub's client lays it out."""

import shutil

import pytest
from huggingface_hub import constants
from support import QUICK, contents, embedded, inspection, ok, plain_timm, refused
from test_adapters import tuned
from test_transformers import saved, vit


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)

    def put(folder, name):
        repository = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)
        return name

    return put


def test_a_timm_name_gives_what_its_folder_gives(bed, finished, cached, tmp_path):
    ok("embed", cached(bed.model, "owner/net.v1"), bed.table, "--out", "run", "--device", "cpu")
    ok("cluster", "run")
    printed = ok("prune", "run", "--method", "prusc", "--method", "probe", *QUICK).stdout
    assert contents(tmp_path / "run/model") == contents(finished / "model")
    assert printed.endswith("--baseline owner/net.v1\n")


def test_a_transformers_name_gives_what_its_folder_gives(cached, tmp_path):
    folder = saved(tmp_path / "owner", vit(num_labels=2))
    name = cached(folder, "owner/vit")
    assert "hf-hub:OWNER/NAME" in refused("inspect", name)
    assert inspection(f"hf-hub:{name}") == inspection(folder)


def test_an_unknown_name_says_where_it_was_looked_for(cached):
    assert "here, or fetch its config.json from the Hugging Face Hub" in refused("inspect", "a/b")


@pytest.mark.parametrize("merged", [False, True])
def test_an_adapter_s_name_gives_what_its_folder_gives(bed, cached, tmp_path, merged):
    """One that lies beside a whole model is ignored, and so needs no base."""
    folder = tmp_path / "lora"
    tuned(plain_timm(bed.model), folder, r"layer2.*conv\d", ["fc"])
    base = () if merged else ("--base", bed.model)
    if merged:
        shutil.copytree(bed.model, folder, dirs_exist_ok=True)
    _, logits = embedded(tmp_path / "named", cached(folder, "owner/lora"), bed.table, *base)
    assert logits.equal(embedded(tmp_path / "local", folder, bed.table, *base)[1])
    assert logits.equal(embedded(tmp_path / "whole", bed.model, bed.table)[1]) == merged
