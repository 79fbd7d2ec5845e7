"""The architectures of the two shipped vision networks."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from appliance.core.scene import PENTOMINO_LETTERS
from appliance.vision.shapes import INPUT_SIZE
from regctl.training.vision.backbone import FEATURE_WIDTHS, Backbone

INPUT_CHANNEL_COUNT = 6
CLASS_COUNT = 5
WIDTHS = (16, 32, 48, 80, 96)  # channel counts at strides 2 to 32
RESIDUAL_BLOCK_COUNTS = (0, 0, 1, 1, 2)  # of the decoder at those strides; a block costs least at a large stride


def create_pentomino_network() -> nn.Module:
    """Return an untrained classifier with one logit for each letter, and a last one for no pentomino."""
    return nn.Sequential(
        _create_conv_block(1, 16, stride=2),
        _create_conv_block(16, 32, stride=2),
        _create_conv_block(32, 48, stride=2),
        nn.Flatten(),
        nn.Linear(48 * (INPUT_SIZE // 8) ** 2, 96),
        nn.ReLU(),
        nn.Linear(96, len(PENTOMINO_LETTERS) + 1),
    )


class SegmentationNetwork(nn.Module):
    """A U-Net whose encoder also reads the backbone's features. It computes at half resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone()
        self.encoder = nn.ModuleList(
            nn.Sequential(_create_conv_block(finer, width, stride=2), _create_conv_block(width, width))
            for finer, width in pairwise((INPUT_CHANNEL_COUNT, *WIDTHS))
        )
        self.laterals = nn.ModuleList(map(_create_projection, FEATURE_WIDTHS, WIDTHS[1:]))
        self.context = nn.Conv2d(WIDTHS[-1], WIDTHS[-1], 1)
        self.projections = nn.ModuleList(nn.Conv2d(coarser, width, 1) for width, coarser in pairwise(WIDTHS))
        self.decoder = nn.ModuleList(
            nn.Sequential(_create_conv_block(width, width), *(_ResidualBlock(width) for _ in range(block_count)))
            for width, block_count in zip(WIDTHS, RESIDUAL_BLOCK_COUNTS, strict=True)
        )
        self.head = nn.Sequential(nn.Conv2d(WIDTHS[0], 4 * CLASS_COUNT, 1), nn.PixelShuffle(2))

    def forward(self, x: Tensor) -> Tensor:
        """Return class logits (N, 5, H, W) for the network input `x` (N, 6, H, W)."""
        features = self.backbone(x[:, :3] * 1.3 + 0.2)  # about ImageNet's scale
        skips = [self.encoder[0](x)]
        for level, lateral in enumerate(self.laterals):
            skips.append(self.encoder[level + 1](skips[-1]) + lateral(features[level]))
        # The table's appearance is global context.
        x = self.decoder[-1](skips[-1] + self.context(skips[-1].mean(dim=(2, 3), keepdim=True)))
        for level in reversed(range(len(self.projections))):
            projected = self.projections[level](x)
            with torch.autocast(x.device.type, enabled=False):  # CUDA's autocast would upsample in float32
                upsampled = functional.interpolate(projected, scale_factor=2)
            x = self.decoder[level](skips[level] + upsampled)
        return torch.as_tensor(self.head(x))


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(_create_conv_block(width, width), _create_projection(width, width, kernel_size=3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.layers(x))


def _create_projection(input_channels: int, output_channels: int, kernel_size: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(output_channels),
    )


def _create_conv_block(input_channels: int, output_channels: int, stride: int = 1) -> nn.Module:
    """Return a 3x3 convolution with batch normalization and ReLU."""
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, 3, stride, 1, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )
