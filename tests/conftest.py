import gc
import os
from functools import cache

import pytest
import torch
from support import BOTH, QUICK, SMALL_BATCH, copy_run, make_bed, ok

os.environ["DEBIAS_ENCODER"] = "none"  # so that no test downloads the default

# At the default thresholds, the garbage collector takes a third of the time of importing a library.
gc.set_threshold(50_000, 20, 20)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks the libraries' million objects


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def _one_onnx_registry():
    """Build torch's table of ONNX operators once. It would otherwise be half of every export."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib))
        )
        yield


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
    return copy_run(_finished, tmp_path / "finished")


@pytest.fixture(scope="session")
def _clustered(bed, tmp_path_factory):
    out = tmp_path_factory.mktemp("clustered") / "run"
    ok("embed", bed.model, bed.table, "--out", out, *SMALL_BATCH, "--device", "cpu")
    ok("cluster", out, "--device", "cpu")
    return out


@pytest.fixture
def clustered(_clustered, tmp_path):
    """A run folder in which the data is embedded and clustered."""
    return copy_run(_clustered, tmp_path / "clustered")
