"""The review in audit.html, as a person uses it in a browser with no network."""

import json
import shutil
import tomllib

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from stickers import FLAGS, detector, has_sticker, saved, stickered
from support import QUICK, ok

MARKUP = '</script><img src=x onerror=alert(1)> "\\ \x7f 猫 {{ 7*7 }}'


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.parametrize(("width", "has_subjects"), [(1280, False), (360, True)])
def test_a_saved_review_guides_a_run(tmp_path, width, has_subjects):
    data, model = stickered(tmp_path), saved(detector(200), tmp_path / "model.safetensors")
    table = pd.read_csv(data).assign(site=[MARKUP, "b", "b", "b", "b", "b"] * 40)
    table = table.assign(patient_id=table.index // 2) if has_subjects else table
    table.rename(columns={"site": MARKUP}).to_csv(data, index=False)
    given = model, data, "--out", tmp_path / "run", *FLAGS
    names = [each["name"] for each in json.loads(ok("audit", *given, "--json").stdout)["findings"]]
    asked = tomllib.loads((tmp_path / "run/review.toml").read_text(encoding="utf-8"))["to_sort"]
    address, events = (tmp_path / "run/audit.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto(address)
        page.click("#save")
        assert "nothing to save" in page.inner_text("#state")
        column = page.locator(f"#finding-{names.index(MARKUP) + 1}")
        column.get_by_role("button", name="Repair").click()
        column.get_by_role("button", name="Ignore").click()
        column.get_by_role("button", name="Rename").click()
        page.keyboard.type("site")
        page.fill("#target-name", f"sticker {MARKUP}")
        page.locator("#examples li button").nth(int(has_sticker(asked[0]))).click()
        page.click("#save")
        assert "at least two values" in page.inner_text("#state")
        for field, value in zip(page.locator("#values input").all(), ("off", MARKUP), strict=True):
            field.fill(value)
        page.locator("#examples li").first.focus()
        page.keyboard.type("".join("12"[has_sticker(path)] for path in asked))
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("0")
        assert "repairs 1 shortcut and ignores 1. You have sorted 47" in page.inner_text("#state")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(file := tmp_path / download.value.suggested_filename)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        browser.close()
    assert events == [address]
    assert (".png" in (tmp_path / "run/audit.html").read_text(encoding="utf-8")) != has_subjects
    site, sticker = tomllib.loads(file.read_text(encoding="utf-8"))["shortcut"]
    assert site == {"name": "site", "decision": "ignore", "column": MARKUP}
    if not has_subjects:
        assert sticker["examples"][MARKUP] == [
            p for p in asked if has_sticker(p) and p != asked[-2]
        ]
    repair = json.loads(ok("run", *given, *QUICK, "--review", file, "--json").stdout)
    (shortcut,) = repair["by_group"]
    assert (shortcut["name"], shortcut["confirmed"]) == (f"sticker {MARKUP}", True)
    assert shortcut["values"] == ["off", MARKUP]
