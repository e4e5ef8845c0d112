import json

import numpy as np
import pandas as pd
import peft
import pytest
import reviews
import torch
import transformers
from safetensors.torch import load_file
from support import embedded, evaluation, ok, refused, report

import debias_cli
from debias_cli.base.options.loading import LoadOptions
from debias_cli.models import execution, padding
from debias_cli.models.inputs.opening import open_checkpoint
from debias_cli.training.methods.registry import METHODS

ROWS = reviews.reviews(48, 0.8).assign(split=["train", "train", "val"] * 16)
BRIEF = ("--method", "remix", "--steps", 2, "--finetune-steps", 2, "--batch-size", 16)
BRIEF += (
    "--keep-class-order",
    "--allow-class-loss",
    "--no-report",
    "--shortcut",
    "text:first names",
)


@pytest.fixture
def table(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def opened(folder):
    return open_checkpoint(folder, None, LoadOptions(), lambda *_: None)


@pytest.mark.parametrize("kind", reviews.SIZES)
def test_each_family_gives_the_pipelines_logits_before_and_after_a_repair(kind, table, tmp_path):
    model, run = reviews.save_model(tmp_path / kind, kind), tmp_path / "run"
    ok("run", model, table, "--out", run, *BRIEF, "--pattern", "2:4")
    logits = load_file(run / "embeddings/0.safetensors")["logits"]
    np.testing.assert_allclose(logits, reviews.pipeline_scores(model, ROWS["text"]), atol=1e-4)

    stored = load_file(run / "candidates/remix/validation.safetensors")["logits"]
    exported = reviews.pipeline_scores(run / "model", ROWS.query("split == 'val'")["text"])
    np.testing.assert_allclose(stored, exported, atol=1e-4)

    before, after = (load_file(folder / "model.safetensors") for folder in (model, run / "model"))
    tables = [name for name in after if "embeddings.weight" in name or ".wte." in name]
    assert tables
    assert all((after[name] == 0).sum() <= (before[name] == 0).sum() for name in tables)
    name = next(
        name for name in after if name.endswith(("query.weight", "q_lin.weight", "c_attn.weight"))
    )
    by_output = after[name].T if kind == "gpt2" else after[name]
    assert ((by_output.unflatten(1, (-1, 4)) == 0).sum(dim=2) == 2).all()
    assert 0.7 < report(run)["prunable_share"] < 0.9
    assert "pipeline_tag: text-classification" in (run / "model/README.md").read_text()


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_repairs_a_text_model(method, kind, table, tmp_path):
    model, run = reviews.save_model(tmp_path / kind, kind), tmp_path / "run"
    brief = {"steps": 2, "finetune_steps": 2, "shortcut": "text:first names"}
    options = {name: value for name, value in brief.items() if name in METHODS[method].options}
    options |= {"keep_class_order": True, "allow_class_loss": True, "report": False}
    debias_cli.repair(model, table, run, methods=method, **options)
    before, after = (reviews.pipeline_scores(each, ROWS["text"]) for each in (model, run / "model"))
    assert np.isfinite(after).all()
    assert not np.allclose(before, after)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_padding_changes_no_feature(kind, tmp_path, monkeypatch):
    checkpoint = opened(reviews.save_model(tmp_path, kind))
    classifier, text = checkpoint.classifier(), checkpoint.modality
    items = [text.tokenizer((each,)) for each in ROWS["text"]]
    alone = [classifier(text.collate([each]), shallow=True) for each in items]
    for least in (0, 10**6):  # in many parts, and in one
        monkeypatch.setitem(padding.WORTH_A_PASS, "cpu", least)
        together = classifier(text.collate(items), shallow=True)
        for whole, parts in zip(together, zip(*alone, strict=True), strict=True):
            torch.testing.assert_close(whole, torch.cat(parts), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(classifier.head(together.embeddings), together.logits)


def test_a_batch_is_cut_only_where_that_saves_much_padding():
    def sizes(*lengths):
        mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        return [sorted(part.tolist()) for part in padding.Batching().parts(mask.long(), mask)]

    assert sizes(20, 19, 18, 20) == [[0, 1, 2, 3]]
    assert sizes(5, 200, 6, 190) == [[1, 3], [0, 2]]


def test_a_model_that_reads_its_last_position_is_padded_on_the_left(tmp_path):
    words = reviews.tokenizer()
    sizes = {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16, "initializer_range": 0.2}
    config = transformers.XLNetConfig(vocab_size=len(words), pad_token_id=1, **sizes)
    transformers.XLNetForSequenceClassification(config).save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    assert opened(tmp_path).modality.tokenizer.side == "left"


def test_bfloat16_is_used_where_the_processor_has_it(tmp_path, monkeypatch):
    checkpoint = opened(reviews.save_model(tmp_path))
    text = checkpoint.modality
    batch = text.collate([text.tokenizer((each,)) for each in ROWS["text"]])
    for has_it in (True, False):
        monkeypatch.setattr(execution, "has_bfloat16", lambda _, has_it=has_it: has_it)
        assert execution.fastest_mode(checkpoint.classifier(), batch, True) == (False, has_it)


@pytest.mark.parametrize(("kind", "target"), [("roberta", "query"), ("gpt2", "c_attn")])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_a_lora_adapter_is_merged_into_a_base_with_no_head(kind, target, table, tmp_path):
    whole = reviews.save_model(tmp_path / "whole", kind)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(whole)
    network.base_model.save_pretrained(tmp_path / "base")
    reviews.tokenizer(kind != "gpt2").save_pretrained(tmp_path / "base")
    settings = peft.LoraConfig(
        task_type="SEQ_CLS", target_modules=[target], init_lora_weights=False
    )
    adapted = peft.get_peft_model(network, settings).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    given = ("--base", tmp_path / "base", "--classes", "happy,unhappy")
    _, logits = embedded(tmp_path / "run", tmp_path / "adapter", table, *given)
    with torch.no_grad():
        inputs = reviews.tokenizer(kind != "gpt2")(ROWS["text"][0], return_tensors="pt")
        torch.testing.assert_close(logits[0], adapted(**inputs).logits[0], atol=1e-4, rtol=1e-4)


def test_a_multi_label_model_is_repaired_and_stays_multi_label(tmp_path):
    kind = {"classes": ["upset", "long"], "problem_type": "multi_label_classification"}
    model, run = reviews.save_model(tmp_path / "model", **kind), tmp_path / "run"
    flags = {"upset": ROWS["label"] == "unhappy", "long": ROWS["text"].str.len() > 50}
    ROWS[["text", "split"]].assign(**flags).to_csv(tmp_path / "flags.csv", index=False)
    ok("run", model, tmp_path / "flags.csv", "--out", run, *BRIEF)
    assert (
        json.loads((run / "model/config.json").read_text())["problem_type"] == kind["problem_type"]
    )
    scored = evaluation(run, tmp_path / "flags.csv", "--split", "val", "--keep-class-order")
    answers = reviews.pipeline_scores(run / "model", ROWS["text"][2::3]) > 0
    assert scored["accuracy"] == pytest.approx(
        (answers == pd.DataFrame(flags)[2::3]).mean(axis=None)
    )


def test_long_texts_are_counted_and_the_export_keeps_the_length(table, tmp_path):
    model, run = reviews.save_model(tmp_path / "model"), tmp_path / "run"
    printed = ok("run", model, table, "--out", run, "--max-length", 12, *BRIEF).stderr
    longer = (ROWS["text"].str.split().str.len() > 10).sum()
    assert f"{longer} of the 48 texts are truncated at 12 tokens" in printed
    assert transformers.AutoTokenizer.from_pretrained(run / "model").model_max_length == 12
    ok("export", run, "--allow-class-loss")  # a later stage opens the model with the same length


def test_a_dataset_of_strings_gives_what_a_table_does(table, tmp_path):
    model = reviews.save_model(tmp_path / "model")
    pairs = [*zip(ROWS["text"], ROWS["label"], strict=True)]
    scores = [debias_cli.evaluate(model, data, split="all") for data in (pairs, table)]
    np.testing.assert_allclose(*(each.predictions["confidence"] for each in scores), atol=1e-6)
    with pytest.raises(debias_cli.DebiasError, match="item 0 of the Dataset isn't a text"):
        debias_cli.evaluate(model, [(torch.zeros(3), 0)])


def test_what_cannot_work_is_refused_before_training(table, tmp_path, bed):
    model, out = reviews.save_model(tmp_path / "model"), ("--out", tmp_path / "run")
    assert "--pattern channels" in refused(
        "run", model, table, *out, *BRIEF, "--pattern", "channels"
    )
    assert "--layers last" in refused("run", model, table, *out, *BRIEF, "--layers", "last")
    assert not (tmp_path / "run/candidates").exists()
    assert "no options for preprocessing images" in refused("inspect", model, "--image-size", 8)
    assert "at most 24 tokens" in refused("inspect", model, "--max-length", 25)
    assert "for a text classifier" in refused("inspect", bed.model, "--text-column", "text")
    assert "different kinds of input" in refused("evaluate", model, table, "--baseline", bed.model)
    (model / "tokenizer.json").unlink()
    assert "but no tokenizer" in refused("inspect", model)
