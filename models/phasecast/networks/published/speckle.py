"""The network of `speckle-resnet` and `binary-unet`, which inverts propagation."""

from torch import Tensor, nn

from phasecast.networks.blocks import ResNet
from phasecast.networks.unet import UNet

_MAX_CONTRAST = 1.3


class SpeckleInverter(nn.Module):
    """Normalises each image to a mean intensity of 1 for `body`: a panel's power is fixed."""

    def __init__(self, body: ResNet | UNet) -> None:
        super().__init__()
        self.body = body
        self.is_binary = isinstance(body, UNet)

    def forward(self, image: Tensor) -> Tensor:
        """Map an intensity, (batch, 1, rows, columns), to the panel pattern that produces it."""
        image = image / image.mean((2, 3), keepdim=True).clamp_min(1e-6)
        if not (self.training or self.is_binary):  # A weak phase gives limited contrast.
            contrast = (image - 1).square().mean((2, 3), keepdim=True).sqrt()
            image = 1 + (image - 1) / (contrast / _MAX_CONTRAST).clamp_min(1)
        return self.body(image.clamp_min(0).sqrt() - 1)
