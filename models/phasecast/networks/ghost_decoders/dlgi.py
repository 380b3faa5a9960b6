"""DLGI (Huang and others, 2021): a bidirectional LSTM, and a CSP network with three paths."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.networks.blocks import ResidualBlock
from phasecast.networks.ghost_decoders.sliding_mask import (
    SlidingMask,
    normalise_inputs,
    standardise_signal,
)

_INITIAL_IMAGE_COUNT = 8


def _make_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.SiLU())


class _CrossStage(nn.Module):
    """Halves the resolution, then passes half of the channels through a residual block."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.down = _make_conv_block(in_channels, out_channels, stride=2)
        self.block = ResidualBlock(out_channels // 2)
        self.join = _make_conv_block(out_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        processed, bypass = self.down(x).chunk(2, 1)
        return self.join(torch.cat([self.block(processed), bypass], 1))


class Dlgi(nn.Module):
    """The DLGI decoder. The LSTM's outputs weight the mask's patterns to form initial images."""

    def __init__(self, mask: np.ndarray, width: int) -> None:
        super().__init__()
        self.mask = SlidingMask(mask)
        measurement_count = self.mask.measurement_count
        widths = (width, 2 * width, 4 * width)
        self.lstm = nn.LSTM(1, width // 2, batch_first=True, bidirectional=True)
        self.read = nn.Linear(width, _INITIAL_IMAGE_COUNT)
        # Overlapping patterns are far from orthogonal, so each weight depends on the whole signal.
        self.across = nn.Linear(measurement_count, _INITIAL_IMAGE_COUNT * measurement_count)
        self.first = nn.BatchNorm2d(_INITIAL_IMAGE_COUNT)
        self.stages = nn.ModuleList(
            map(_CrossStage, (_INITIAL_IMAGE_COUNT, *widths[:-1]), widths, strict=True)
        )
        self.paths = nn.ModuleList(
            nn.Sequential(
                ResidualBlock(stage_width),
                nn.Conv2d(stage_width, 4 * 4**level, 1),
                nn.PixelShuffle(2**level),
            )
            for level, stage_width in enumerate(widths)
        )
        self.last = nn.Sequential(
            _make_conv_block(12, width), ResidualBlock(width), nn.Conv2d(width, 4, 3, padding=1)
        )

    def forward(self, signal: Tensor) -> Tensor:
        """Map signals of any gain, (objects, M), to logits of transmission, (objects, P, P)."""
        return self.compute_estimates(signal, self.mask())[-1]

    def compute_estimates(self, signal: Tensor, matrix: Tensor) -> list[Tensor]:
        """Return the logits for the sensing `matrix` as a list of one, to match `Unrolled`."""
        relative_signal, centred_matrix, signal_std = normalise_inputs(signal, matrix)
        samples = standardise_signal(relative_signal, matrix, signal_std)
        size = self.mask.size
        with torch.autocast(signal.device.type, enabled=False):
            lstm_features = self.read(self.lstm(samples[..., None])[0]).mT
        weights = 0.1 * lstm_features + self.across(samples).unflatten(
            1, (_INITIAL_IMAGE_COUNT, -1)
        )
        images = (weights @ centred_matrix).unflatten(2, (size, size))
        x = self.first(functional.pad(images, (0, -size % 8) * 2))
        x = x.contiguous(memory_format=torch.channels_last)
        path_outputs = []
        for stage, path in zip(self.stages, self.paths, strict=True):
            x = stage(x)
            path_outputs.append(path(x))
        logits = functional.pixel_shuffle(self.last(torch.cat(path_outputs, 1)), 2)
        return [4 * logits[:, 0, :size, :size].float() - 2]


def build_dlgi(_name: str, scale: int, mask: np.ndarray) -> Dlgi:
    """Build an untrained decoder for `mask`. `scale` multiplies its width."""
    return Dlgi(mask, 32 * scale)
