import gc
import json
import os
import shutil

import pytest
import torch
from support import BOTH, QUICK, make_bed, ok

os.environ["DEBIAS_ENCODER"] = "none"  # so that no test downloads the default


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks the libraries' million objects


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def bed(tmp_path_factory):
    """Shared by every test: copy before changing it."""
    return make_bed(tmp_path_factory.mktemp("bed"))


@pytest.fixture(scope="session")
def _finished(bed, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    ok("run", bed.model, bed.table, "--out", out, *BOTH, *QUICK)
    return out


@pytest.fixture
def finished(_finished, tmp_path):
    """A run folder in which both methods are trained, and the better is exported."""
    copy = shutil.copytree(_finished, tmp_path / "finished")
    record = json.loads((copy / "run.json").read_text()) | {"home": str(copy.resolve())}
    (copy / "run.json").write_text(json.dumps(record, indent=2) + "\n")
    return copy


@pytest.fixture
def clustered(bed, tmp_path):
    out = tmp_path / "clustered"
    ok("embed", bed.model, bed.table, "--out", out, "--device", "cpu")
    ok("cluster", out, "--device", "cpu")
    return out
