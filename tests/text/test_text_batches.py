"""Any architecture gives each text in a batch what transformers gives to that text alone."""

import numpy as np
import pandas as pd
import pytest
import reviews
import torch
import transformers
from safetensors.torch import load_file
from support import ok, refused

import debias_cli
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.text.modality import Text
from debias_cli.data.text.tokens import Tokenizer
from debias_cli.models import padding
from debias_cli.models.inputs.opening import open_checkpoint

ROWS = reviews.reviews(24, 0.8).assign(split=["val", "train", "train"] * 8)
ROWS.loc[[0, 1, 3, 4], "text"] += [" [SEP]", " [SEP] cold", " [PAD]", " [CLS] great"]
END = reviews.SPECIAL.index("[SEP]")
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
DENSE = SMALL | {"intermediate_size": 16}
HEADS = {"num_key_value_heads": 2, "head_dim": 8}
BART = {"d_model": 16, "init_std": 0.2} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 16))
}
CASES = {
    "bert": ("bert", DENSE, "padded"),
    "reads its last position": ("xlnet", SMALL | {"d_head": 8, "d_inner": 16}, "padded"),
    "convolves": ("convbert", DENSE | {"embedding_size": 16}, "equal lengths"),
    "takes no mask": ("fnet", DENSE, "equal lengths"),
    "pads for itself": ("longformer", DENSE | {"attention_window": 8}, "padded"),
    "no pad token": ("llama", DENSE | {"pad_token_id": None}, "padded"),
    "no pad token, learned positions": ("gpt2", SMALL | {"pad_token_id": None}, "padded"),
    "pads with its end token": ("llama", DENSE | {"pad_token_id": END}, "padded"),
    "counts end tokens": ("bart", BART, "padded"),
    "counts its padding as end tokens": ("bart", BART | {"pad_token_id": END}, "equal lengths"),
}
BRIEF = ("--method", "erm", "--finetune-steps", 2, "--batch-size", 8, "--no-report")
BRIEF += ("--keep-class-order", "--allow-class-loss")


def tokenizer():
    words = reviews.tokenizer()
    words.add_special_tokens({"cls_token": "[CLS]", "sep_token": "[SEP]", "eos_token": "[SEP]"})
    return words


def usual():
    ids = {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": END}
    return ids | {"vocab_size": len(tokenizer()), "initializer_range": 0.2}


def saved(folder, kind, settings, words=None):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **usual() | settings)
    config.id2label = dict(enumerate(reviews.CLASSES))
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    (words or tokenizer()).save_pretrained(folder)
    return folder


def batched(folder):
    """Return the classifier, and its outputs for all the texts at once."""
    checkpoint = open_checkpoint(folder, None, LoadOptions(), lambda *_: None)
    classifier, text = checkpoint.classifier(), checkpoint.modality
    return classifier, classifier(text.collate([text.tokenizer((t,)) for t in ROWS["text"]]))


def assert_agrees(logits, folder, texts=ROWS["text"]):
    np.testing.assert_allclose(logits.detach(), reviews.pipeline_scores(folder, texts), atol=1e-4)


@pytest.fixture
def table(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("case", CASES)
def test_a_batch_gives_each_texts_own_logits_and_embeddings(case, tmp_path, monkeypatch):
    kind, settings, rule = CASES[case]
    monkeypatch.setitem(padding.WORTH_A_PASS, "cpu", 10**6)  # as on a GPU, which pads the most
    classifier, outputs = batched(saved(tmp_path, kind, settings))
    assert classifier.layers.batching.rule == rule
    assert_agrees(outputs.logits, tmp_path)
    assert_agrees(classifier.head(outputs.embeddings), tmp_path)


@pytest.mark.parametrize("case", ["convolves", "no pad token", "counts end tokens"])
def test_training_batches_in_the_same_way_and_the_export_agrees(case, table, tmp_path):
    model, run = saved(tmp_path / "model", *CASES[case][:2]), tmp_path / "run"
    ok("run", model, table, "--out", run, *BRIEF)
    stored = load_file(run / "candidates/erm/validation.safetensors")["logits"]
    assert_agrees(stored, run / "model", ROWS["text"][::3])
    configs = [transformers.AutoConfig.from_pretrained(each) for each in (model, run / "model")]
    assert configs[0].pad_token_id == configs[1].pad_token_id


@pytest.mark.usefixtures("_one_onnx_registry")
@pytest.mark.parametrize(
    "case",
    [
        "takes no mask",
        pytest.param("no pad token", marks=pytest.mark.rare),
        pytest.param("counts end tokens", marks=pytest.mark.rare),
    ],
)
def test_an_onnx_file_is_batched_in_the_same_way(case, table, tmp_path):
    model, run = saved(tmp_path / "model", *CASES[case][:2]), tmp_path / "run"
    ok("run", model, table, "--out", run, *BRIEF, "--onnx")
    scored = debias_cli.evaluate(
        run / "deploy/model.onnx", table, split="all", keep_class_order=True
    )
    wanted = torch.tensor(reviews.pipeline_scores(run / "model", ROWS["text"])).softmax(1).amax(1)
    np.testing.assert_allclose(scored.predictions["confidence"], wanted, atol=1e-4)


def test_a_network_whose_texts_affect_each_other_gets_them_one_by_one(tmp_path, monkeypatch):
    def scaled_by_the_batch(self, states):  # as dynamic quantisation is
        return self.dense(states[:, 0] / states.abs().max())

    monkeypatch.setattr(
        "transformers.models.bert.modeling_bert.BertPooler.forward", scaled_by_the_batch
    )
    classifier, outputs = batched(saved(tmp_path, "bert", DENSE))
    assert classifier.layers.batching.rule == "alone"
    assert_agrees(outputs.logits, tmp_path)


@pytest.mark.parametrize("pad", [1, None])
def test_the_text_part_of_a_nested_config_is_read(pad, tmp_path):
    nested = {
        "text_config": usual() | DENSE | HEADS | {"pad_token_id": pad},
        "vision_config": DENSE | {"image_size": 16, "patch_size": 8},
        "mm_tokens_per_image": 4,
    }
    config = transformers.Gemma3Config(**nested, id2label=dict(enumerate(reviews.CLASSES)))
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    assert_agrees(batched(tmp_path)[1].logits, tmp_path)


def test_a_token_without_an_embedding_is_refused_only_in_a_text(table, tmp_path):
    (words := tokenizer()).add_tokens(["<picture>"], special_tokens=True)
    model = saved(tmp_path / "model", "gemma3_text", DENSE | HEADS, words)
    assert_agrees(batched(model)[1].logits, model)
    ROWS.assign(text=ROWS["text"] + " <picture>").to_csv(table, index=False)
    assert "holds the token <picture>" in refused("evaluate", model, table, "--split", "all")
    other = saved(tmp_path / "other", "bert", DENSE | {"vocab_size": 10})
    assert "has embeddings for only 10" in refused("inspect", other)


def test_a_text_keeps_its_count_of_tokens_whatever_was_counted_before():
    words = Tokenizer(reviews.tokenizer(), max_length=4)
    short, long, pair = ("the",), ("the was the was",), ("the", "was")
    assert words.lengths([long, short, long]).tolist() == [6, 3, 6]
    assert words.lengths([pair, short]).tolist() == [5, 3]


def test_a_tokenizer_that_needs_no_vocabulary_file_is_read(tmp_path):
    words = transformers.ByT5Tokenizer()
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    saved(tmp_path, "t5", sizes | ids | {"vocab_size": len(words)}, words)
    assert_agrees(batched(tmp_path)[1].logits, tmp_path)


def test_a_tokenizer_that_is_only_a_sentencepiece_model_is_read(tmp_path):
    import sentencepiece

    saved(tmp_path, "deberta-v2", DENSE | {"pooler_hidden_size": 16, "vocab_size": 64})
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "DebertaV2Tokenizer"}')
    with (tmp_path / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(ROWS["text"]), model_writer=file, vocab_size=60, minloglevel=2
        )
    assert_agrees(batched(tmp_path)[1].logits, tmp_path)


def test_a_network_with_no_gradients_in_eval_mode_is_refused(table, tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "feed_forward_size": 16}
    layers = {"axial_pos_embds": False, "attn_layers": ["local"]}
    model = saved(tmp_path / "model", "reformer", sizes | layers)
    assert "--method dfr" in refused("run", model, table, "--out", tmp_path / "run", *BRIEF)


@pytest.mark.parametrize("multi_label", [False, True])
def test_scoring_in_order_of_length_changes_no_figure(multi_label, tmp_path, monkeypatch):
    kind = {"problem_type": "multi_label_classification"} if multi_label else {}
    model, rows = saved(tmp_path / "model", "bert", DENSE | kind), reviews.reviews(120, 0.8)
    if multi_label:
        rows = rows[["text"]].assign(happy=rows["label"] == "happy", unhappy=rows.index % 3 == 0)
    rows.to_csv(table := tmp_path / "rows.csv", index=False)

    def scored():
        return debias_cli.evaluate(model, table, split="all", batch_size=8, keep_class_order=True)

    by_length = scored()
    monkeypatch.setattr(Text, "in_batching_order", lambda _, manifest, rows: rows)
    as_listed = scored()
    pd.testing.assert_frame_equal(by_length.predictions, as_listed.predictions, atol=1e-5)
    assert by_length.metrics() == pytest.approx(as_listed.metrics())
    assert by_length.clusters == as_listed.clusters


def test_texts_and_pairs_are_encoded_together_as_transformers_encodes_each():
    words = tokenizer()
    texts = [("great soup",), ("cold cake", "awful"), ("stale bread " * 9, "bland"), ("tasty",)]
    for parts, encoded in zip(texts, Tokenizer(words, 12).each(texts), strict=True):
        wanted = words(*parts, truncation=True, max_length=12)
        assert {name: values.tolist() for name, values in encoded.items()} == dict(wanted)
        assert encoded.parts == parts
