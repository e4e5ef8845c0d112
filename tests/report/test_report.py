import shutil

import pandas as pd
import pytest
import timm
import torch
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright
from support import NO_MASK, QUICK, evaluation, make_bed, mlp, ok, points, refused
from torch import nn
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_layers, find_map
from debias_cli.report.saliency import saliency_map

NAMES = ['"><script>alert(1)</script>', "<img src=x> {{ 7*7 }} $\\x$ 猫" + "w" * 200]
FOLDS = ["test", "groups", "candidates", "looks", "clusters", "training", "settings"]


def parsed(run):
    return BeautifulSoup((run / "report.html").read_text(encoding="utf-8"), "html.parser")


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    bed, run = make_bed(folder, classes=NAMES), folder / "run"
    ok("run", bed.model, bed.table, "--out", run, "--method", "probe", *QUICK)
    ok("report", run, "--data", bed.table, "--group", "place")
    return bed, run


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_opens_offline_with_every_image_drawn(reported, width):
    address, events = (reported[1] / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        drawn = page.evaluate(
            "[...document.images].filter(i => i.checkVisibility())"
            ".map(i => i.naturalWidth * i.clientWidth > 0)"
        )
        page_width, text = (
            page.evaluate("document.documentElement.scrollWidth"),
            page.inner_text("body"),
        )
        browser.close()
    assert events == [address]
    assert len(drawn) > 80
    assert all(drawn)
    assert page_width == width
    assert all(name in text for name in NAMES)


def test_the_verdict_comes_first_with_the_figures_of_evaluate(reported):
    bed, run = reported
    page = parsed(run)
    assert page.body.find(True)["id"] == "verdict"
    assert [fold["id"] for fold in page.select(".fold:not([open])")] == FOLDS
    assert not page("script")
    found = evaluation(run / "model", bed.table, "--group", "place", "--baseline", bed.model)
    assert f"{found['accuracy']:.1%} (95% interval" in page.find(id="verdict").text
    for kind, groups in (("before", found["baseline"]["groups"]), ("after", found["groups"])):
        bars = [bar.text for bar in page.select(f"#chart .bar.{kind}")]
        assert bars == [f"{group['accuracy']:.0%}" for group in groups]
    for group in found["groups"]:
        assert "{:.1f} to {:.1f}".format(*(100 * end for end in group["interval"])) in page.text


def test_the_images_that_break_the_shortcut_are_the_planted_ones(reported):
    bed, run = reported
    places = {row[0]: row[3] for row in bed.rows}
    sheets = parsed(run).select("#shortcut .sheet")
    shown = [{places[image["title"]] for image in sheet("img")} for sheet in sheets]
    assert shown == [{"land"}, {"water"}, {"water"}, {"land"}]
    assert (
        len(parsed(run).select("#clusters .sheet"))
        == pd.read_csv(run / "clusters.csv")["cluster"].nunique()
    )


def test_prune_writes_it_and_a_new_export_takes_it_away(finished):
    both = ("--method", "prusc", "--method", "probe")
    assert "report.html" in ok("prune", finished, *both).stdout.splitlines()[-1]
    assert "Drawing" not in ok("prune", finished, *both).stderr
    assert "--data" in refused("report", finished, "--group", "place")
    ok("finetune", finished, "--finetune-steps", 0)
    assert "First run: debias prune" in refused("report", finished)
    ok("export", finished, "--method", "probe")
    assert not (finished / "report.html").exists()
    ok("report", finished)
    assert "asked for by name" in parsed(finished).text


def test_only_sfp_has_its_threshold_drawn(clustered):
    ok("prune", clustered, "--method", "sfp", "--method", "erm", *NO_MASK)
    ok("report", clustered)
    drawn = [image["alt"] for image in parsed(clustered)("img") if "threshold" in image["alt"]]
    assert drawn == ["The loss under and over the threshold of sfp"]


def test_data_that_is_no_image_and_a_checkpoint_that_is_kept(tmp_path):
    model, train, val = mlp(), points(200, 0)[0], points(100, 1)[0]
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(100):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(train.tensors[0]), train.tensors[1]).backward()
        optimiser.step()
    repair = debias_cli.repair(model, train, tmp_path, val=val, steps=2, sparsity=0.99)
    page = parsed(tmp_path)
    assert repair.report == tmp_path / "report.html"
    assert page.find(class_="advice").b.text == "Keep the checkpoint."
    assert not page.select("#shortcut, #looks, #clusters")
    assert page.select("#chart .bar")


def test_the_fullest_page_of_the_noisiest_images_is_under_ten_megabytes(tmp_path):
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(720, 3, 128, 128, generator=generator).round()
    data = TensorDataset(images, torch.arange(720) % 12)
    model = nn.Sequential(nn.Conv2d(3, 32, 16, 16), nn.ReLU(), nn.Flatten(), nn.Linear(2048, 12))
    run = debias_cli.embed(model, data, tmp_path)
    run.cluster()
    run.prune("probe", steps=1, finetune_steps=1)
    assert not parsed(tmp_path).select("#looks, #clusters")
    page = run.report()
    assert len(parsed(tmp_path).select("#looks, #clusters")) == 2
    assert len(parsed(tmp_path)("img")) > 300
    assert page.stat().st_size < 10**7


def test_the_evidence_lies_on_what_the_model_reads():
    network = nn.Sequential(nn.Conv2d(3, 1, 2, 2, bias=False), nn.Flatten(), nn.Linear(64, 2))
    nn.init.ones_(network[0].weight)
    with torch.no_grad():
        network[2].weight.zero_()[1, 8 * 1 + 6] = 1  # the second row's seventh position
    inputs = torch.ones(1, 3, 16, 16)
    classifier = Classifier(network, find_layers(network, inputs[0]))
    maps, answers = saliency_map(classifier, inputs, find_map(network, inputs[0]))
    assert answers.tolist() == [1]
    assert maps[0, 2:4, 12:14].min() == pytest.approx(1)
    assert not maps[0, 8:].any()


@pytest.mark.parametrize(
    ("architecture", "side", "layer"),
    [
        ("resnet18", 224, "layer4"),
        ("resnet18", 64, "layer2"),
        ("vit_tiny_patch16_224", 224, "blocks.8"),
    ],
)
def test_the_map_is_read_from_the_last_block_with_detail(architecture, side, layer):
    network = timm.create_model(architecture).eval()
    assert find_map(network, torch.zeros(3, side, side)).name == layer
