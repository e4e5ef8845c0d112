import numpy as np
import torch

from debias_cli.data.manifest import Manifest
from debias_cli.data.vision.artefacts import pasting
from debias_cli.data.vision.modality import Vision


def test_a_blended_control_keeps_its_texture_but_takes_the_recipients_tone():
    texture = torch.tensor([-0.1, 0.1]).repeat(3, 8, 4)
    images = [torch.full((3, 8, 8), 0.2), torch.ones(3, 8, 8), 0.7 + texture]
    masks, zeros = np.zeros((1, 1, 8, 8), np.float32), np.zeros(3, int)
    masks[..., :4, :4] = 1
    manifest = Manifest(images, ["own", "donor", "plain"], zeros, zeros, modality=Vision(None))
    edit = pasting(manifest, np.array([1]), masks)
    torch.testing.assert_close(edit.blending(0, 1, 1), edit.apply(0, 1, 1))
    torch.testing.assert_close(edit.apply(0, 1, 2)[:, :4, :4], images[2][:, :4, :4])
    torch.testing.assert_close(edit.blending(0, 1, 2), 0.2 + texture * torch.from_numpy(masks[0]))
