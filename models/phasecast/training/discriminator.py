"""The discriminator of the networks that train as a GAN."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from phasecast.training import losses


class PatchDiscriminator(nn.Sequential):
    """A PatchGAN discriminator: per patch, the logit that an output is real, given its input."""

    def __init__(self, channel_count: int) -> None:
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((channel_count, 16), (16, 32), (32, 64)):
            layers += [
                nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1),
                nn.LeakyReLU(0.2),
            ]
        super().__init__(*layers, nn.Conv2d(64, 1, 3, padding=1))

    def compute_adversarial_loss(self, condition: Tensor, real: Tensor, fake: Tensor) -> Tensor:
        """Return the sum of the generator's and the discriminator's losses.

        Each network's term treats the other network as constant, so one backward pass trains both.
        """
        frozen_parameters = {name: value.detach() for name, value in self.named_parameters()}
        generator_logits = functional_call(self, frozen_parameters, torch.cat([condition, fake], 1))
        real_logits = self(torch.cat([condition, real], 1))
        fake_logits = self(torch.cat([condition, fake.detach()], 1))
        return (
            losses.compute_bce(generator_logits, 1)
            + losses.compute_bce(real_logits, 1)
            + losses.compute_bce(fake_logits, 0)
        )
