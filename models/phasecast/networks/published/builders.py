"""Constructors of the published networks, untrained.

Each takes the network's registered name, and `scale`, which multiplies its channel counts.
"""

import torch

from phasecast.networks.blocks import DenseBlock, ResNet
from phasecast.networks.published.aberration_net import AberrationNet
from phasecast.networks.published.fringe_gan import Generator
from phasecast.networks.published.speckle import SpeckleInverter
from phasecast.networks.published.tensor_holography import TensorNet
from phasecast.networks.unet import UNet

# The number of depth planes in each network's input.
DEEPCGH_PLANES = 3
MDHGN_PLANES = 5
VOLUME_UNET_PLANES = 3


def build_tensor_holography(_name: str, scale: int) -> TensorNet:
    """Build the residual network of `tensor-holography`."""
    return TensorNet(24 * scale)


def build_holo_encoder(_name: str, scale: int) -> UNet:
    """Build a U-Net from a complex field to phase."""
    unet = UNet(2, 1, [scale * width for width in (32, 64, 96)])
    # A constant phase is a saddle point of the loss, so the initial phase is a checkerboard.
    unet.leave.bias = torch.nn.Parameter(torch.tensor([1.0, -1.0, -1.0, 1.0]))
    return unet


def build_gan_holo(_name: str, scale: int) -> UNet:
    """Build a U-Net from amplitude to a two-channel field."""
    return UNet(1, 2, [scale * width for width in (16, 32, 48, 64)])


def build_aberration_net(_name: str, scale: int) -> AberrationNet:
    """Build the generator of `aberration-net`."""
    return AberrationNet(16 * scale)


def build_deepcgh(_name: str, scale: int) -> UNet:
    """Build a U-Net with three encoder blocks and two decoder blocks."""
    unet = UNet(DEEPCGH_PLANES, 2, [scale * width for width in (40, 40, 40)], interleave=4)
    # The phase of a zero field has no gradient, so the last layer starts with random weights.
    torch.nn.init.normal_(unet.leave.weight, std=0.02)
    return unet


def build_mdhgn(_name: str, scale: int) -> ResNet:
    """Build a ResNet from a stack of MDHGN_PLANES images to a two-channel field."""
    return ResNet(MDHGN_PLANES, 2, 40 * scale, 5)


def build_speckle_resnet(_name: str, scale: int) -> SpeckleInverter:
    """Build a ResNet from intensity to phase."""
    return SpeckleInverter(ResNet(1, 1, 32 * scale, 8))


def build_volume_unet(_name: str, scale: int) -> UNet:
    """Build a U-Net from a stack of VOLUME_UNET_PLANES images to phase."""
    return UNet(VOLUME_UNET_PLANES, 1, [scale * width for width in (24, 32, 40, 48)])


def build_binary_unet(_name: str, scale: int) -> SpeckleInverter:
    """Build a dense U-Net from intensity to a binary pattern."""
    return SpeckleInverter(UNet(1, 1, [scale * width for width in (32, 40, 48)], DenseBlock))


def build_fringe_gan(_name: str, scale: int) -> Generator:
    """Build the generator of `fringe-gan`."""
    return Generator(64 * scale)
