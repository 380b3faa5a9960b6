"""The generator of Yoo and others (2022), which predicts a field that cancels an aberration."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.networks.unet import UNet

MAX_ABERRATION_RAD = 6.0  # of each term, at the band edge


class AberrationNet(nn.Module):
    """A U-Net plus a gated filter bank, which precompensates a spatially varying aberration.

    A blur is linear in the image but strongly nonlinear in the aberration, which ReLUs learn badly.
    The filters are therefore mixed by gates that depend only on the aberration. One set of weights
    suits any bench, and the image is unchanged wherever the aberration is zero.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unet = UNet(4, 6, [width, width, 3 * width // 2])
        self.bank = nn.Conv2d(1, 8 * width, 10, stride=2, bias=False)
        self.gates = nn.Sequential(
            nn.Conv2d(3, 2 * width, 1, bias=False),
            nn.SiLU(),
            nn.Conv2d(2 * width, 2 * width, 1, bias=False),
            nn.SiLU(),
            nn.Conv2d(2 * width, 8 * width, 1, bias=False),
        )
        self.mix = nn.Conv2d(8 * width, 8, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, 4, rows, columns) to real and imaginary parts, (batch, 2, rows, columns).

        The input is amplitude and the three planes of `aberration.compute_local_coefficients`.
        """
        amplitude = x[:, :1]
        terms = x[:, 1:] / MAX_ABERRATION_RAD
        sensitivities = self.unet(torch.cat([4 * amplitude - 2, terms], 1))
        real, imag = ((part * terms).sum(1, keepdim=True) for part in sensitivities.chunk(2, 1))
        # The filters take only the high frequencies, because no aberration affects the mean.
        padded = functional.pad(amplitude, (5,) * 4, "replicate")
        detail = 4 * (padded[..., 1:-1, 1:-1] - functional.avg_pool2d(padded, 3, 1))
        gated = self.bank(detail) * self.gates(4 * functional.avg_pool2d(terms, 2))
        correction = functional.pixel_shuffle(self.mix(gated), 2) + 0.03 * torch.cat(
            [real, imag], 1
        )
        return correction + functional.pad(amplitude, (0, 0, 0, 0, 0, 1))
