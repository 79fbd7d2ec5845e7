"""The segmenter's pretrained backbone gives the features that the shipped network was trained on."""

import importlib.util

import pytest
from conftest import skip_or_fail

# The mean and standard deviation at each stride, from an independent implementation with folded batch norms.
EXPECTED_STATISTICS = [(0.7764, 1.2575), (1.1713, 1.076), (0.688, 17.1414), (-0.3867, 15.296)]


@pytest.mark.slow
def test_the_backbone_keeps_its_pretrained_features_in_training_mode():
    if not importlib.util.find_spec("timm"):
        skip_or_fail("the vision extra")
    import torch

    from regctl.training.vision.backbone import FEATURE_WIDTHS, Backbone

    network = torch.nn.Sequential(Backbone()).train()
    features = network(torch.sin(torch.arange(3 * 64 * 96.0) / 7).reshape(1, 3, 64, 96))
    assert tuple(feature.shape[1] for feature in features) == FEATURE_WIDTHS
    assert not any(parameter.requires_grad for parameter in network.parameters())
    for feature, expected in zip(features, EXPECTED_STATISTICS, strict=True):
        assert (float(feature.mean()), float(feature.std())) == pytest.approx(expected, abs=0.005)
