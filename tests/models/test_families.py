"""One architecture of each family: the library's own logits, a repair, and a strict reload."""

import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from support import SIDE, embedded, make_bed, ok, plain_timm, settled
from torchvision.transforms.functional import to_tensor

from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_layers, find_map
from debias_cli.report.saliency import saliency_map

FAMILIES = [
    "convit_tiny",
    "convnext_atto",
    "deit_tiny_distilled_patch16_224",
    "dla46x_c",
    "edgenext_xx_small",
    "efficientvit_b0",
    "ghostnet_050",
    "hgnetv2_b0",
    "inception_next_atto",
    "levit_128s",
    "maxvit_pico_rw_256",
    "mobilenetv3_small_050",
    "mobilenetv4_conv_small_035",
    "mobilevit_xxs",
    "pit_ti_224",
    "pvt_v2_b0",
    "regnetx_002",
    "rexnet_100",
    "starnet_s050",
    "test_byobnet",
    "test_efficientnet",
    "test_mambaout",
    "test_nfnet",
    "test_resnet",
    "test_vit",
    "tiny_vit_5m_224",
    "vit_relpos_small_patch16_224",
    "xcit_nano_12_p16_224",
    "torchvision:densenet121",
    "torchvision:efficientnet_b0",
    "torchvision:googlenet",
    "torchvision:mnasnet0_5",
    "torchvision:mobilenet_v2",
    "torchvision:mobilenet_v3_small",
    "torchvision:regnet_y_400mf",
    "torchvision:resnet18",
    "torchvision:shufflenet_v2_x0_5",
    "torchvision:squeezenet1_1",
    "torchvision:swin_t",
]
USUAL = ("test_", "deit", "torchvision:resnet")
"""The rest take minutes, and are run by `make test-families`."""
RAW = (
    "--image-size",
    2 * SIDE,
    "--crop-pct",
    1,
    "--interpolation",
    "nearest",
    "--mean",
    0,
    "--std",
    1,
)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return make_bed(tmp_path_factory.mktemp("few"), sizes=(4, 1, 0))


def create(arch):
    if arch.startswith("torchvision:"):
        options = {"init_weights": False} if arch.endswith("googlenet") else {}
        return torchvision.models.get_model(arch.partition(":")[2], num_classes=2, **options)
    fixed = timm.get_pretrained_cfg(arch).fixed_input_size
    return timm.create_model(arch, num_classes=2, **({"img_size": 2 * SIDE} if fixed else {}))


@pytest.mark.parametrize(
    "arch",
    [pytest.param(a, marks=() if a.startswith(USUAL) else pytest.mark.rare) for a in FAMILIES],
)
def test_a_family(few, tmp_path, arch):
    torch.manual_seed(0)
    network, run = settled(create(arch), (3, 2 * SIDE, 2 * SIDE)), tmp_path / "run"
    torch.save(network.state_dict(), tmp_path / "a.pt")
    samples, logits = embedded(run, tmp_path / "a.pt", few.table, "--arch", arch, *RAW)
    images = [Image.open(few.table.parent / path) for path in samples["path"]]
    inputs = torch.stack(
        [to_tensor(image.resize((2 * SIDE,) * 2, Image.NEAREST)) for image in images]
    )
    with torch.no_grad():
        torch.testing.assert_close(logits, network(inputs), rtol=1e-4, atol=1e-4)

    ok("cluster", run, "--device", "cpu")
    steps = ("--steps", 2, "--finetune-steps", 2, "--batch-size", 8, "--device", "cpu")
    ok("prune", run, "--method", "remix", "--no-report", *steps)
    state, weights = network.state_dict(), load_file(run / "model/model.safetensors")
    assert weights.keys() == state.keys()
    state.update(weights)  # MNASNet wants the version that its own dict carries
    network.load_state_dict(state, strict=True)
    zeros = torch.cat([(w == 0).flatten() for w in network.parameters() if w.dim() > 1])
    assert 0.45 < zeros.float().mean() < 0.55
    classifier = Classifier(network, find_layers(network, inputs[0]))
    maps, _ = saliency_map(classifier, inputs[:4], find_map(network, inputs[0]))
    assert maps.shape == (4, 2 * SIDE, 2 * SIDE)
    assert maps.max() == 1
    if ":" not in arch:
        with torch.no_grad():
            torch.testing.assert_close(plain_timm(run / "model")(inputs), network(inputs))
