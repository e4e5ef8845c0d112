"""Run folders that released versions wrote. Never regenerate one: add the next beside it."""

import json
import shutil
from pathlib import Path

import pytest
from support import contents, evaluation, ok, report

from debias_cli.pipeline.folder import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_whole_and_goes_on(tmp_path, version):
    home = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "project")
    run, stored, model = home / "run", report(home / "run"), contents(home / "run/model")
    found = json.loads(ok("compare", run, "--json").stdout)["candidates"]
    assert found.keys() == {"original", "remix", "afr"}
    for name, candidate in stored["candidates"].items():
        assert found[name]["validation"] == pytest.approx(candidate["validation"])
    assert evaluation(run, home / "data.csv")["samples"] == 4
    ok("report", run)
    assert (
        "export is up to date" in ok("export", run, "--method", "remix", "--method", "afr").stderr
    )
    assert contents(run / "model") == model
    said = ok("prune", run, "--method", "remix", "--finetune-steps", 1, "--no-report").stderr
    assert "remix/mask is up to date" in said
    assert report(run)["candidates"]["remix"]["settings"]["finetune_steps"] == 1
