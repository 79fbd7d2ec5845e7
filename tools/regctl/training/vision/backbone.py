"""MobileNetV4-Conv-S (Qin et al. 2024), frozen at its ImageNet weights.

Its features supply what the renderer cannot: the appearance of real metal, print and shadow.
"""

from typing import Self

import timm
from safetensors.torch import load_file
from torch import Tensor, nn

from appliance.core.downloads import HUB_URL, RemoteFile, download_file
from appliance.core.runtime import get_models_directory

MODEL = "timm/mobilenetv4_conv_small.e2400_r224_in1k"  # Apache-2.0
REVISION = "331fb803779522b685cf942e15f914fb6741c1eb"
WEIGHTS = RemoteFile(
    f"{HUB_URL}/{MODEL}/resolve/{REVISION}/model.safetensors",
    "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
)
FEATURE_WIDTHS = (32, 64, 96, 128)  # channel counts of the features at strides 4, 8, 16 and 32


class Backbone(nn.Module):
    """The stem and first four stages. The weights are downloaded on first use and verified by checksum."""

    def __init__(self) -> None:
        super().__init__()
        model = timm.create_model(MODEL.removeprefix("timm/"))
        model.load_state_dict(load_file(download_file(WEIGHTS, get_models_directory() / "backbone", MODEL)))
        # timm's `features_only` would end with the 960-channel expansion, and not with the 128 channels before it.
        self.stem = nn.Sequential(model.get_submodule("conv_stem"), model.get_submodule("bn1"))
        self.stages = nn.ModuleList(model.get_submodule(f"blocks.{index}") for index in range(len(FEATURE_WIDTHS)))
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Ignore `mode`, so that the batch norms keep their ImageNet statistics."""
        return super().train(False)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return one feature map for each of FEATURE_WIDTHS, from the images `x` (N, 3, H, W)."""
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]
