"""The differentiable model of a bench that methods use, and its ideal implementation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from phasecast.optics.complex_fields import split_complex
from phasecast.optics.propagation import Propagation

type PullBack = Callable[[Tensor], Tensor]


class ForwardModel(Protocol):
    """The optics from the panel's phase to the image plane, either ideal or calibrated."""

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the field of `phase` in the region of interest, and its vector-Jacobian product.

        `phase` is (colours, height, width), in radians. The product maps a desired change of the
        field to an update direction for `phase`.
        """


class InvertibleModel(ForwardModel, Protocol):
    """A ForwardModel that can also propagate a target field back."""

    def back(self, field: Tensor) -> Tensor:
        """Return the panel field that produces `field`, which is as for `Propagation.back`."""


def linearise_panel(phase: Tensor) -> tuple[Tensor, PullBack]:
    """Return the unit field of `phase` on the panel, and its vector-Jacobian product."""
    cosine = phase.cos()
    sine = phase.sin()

    def pull_back(cotangent: Tensor) -> Tensor:
        real, imag = split_complex(cotangent)
        return (imag * cosine).addcmul_(real, sine, value=-1)

    return torch.complex(cosine, sine), pull_back


@dataclass(frozen=True)
class IdealModel:
    """A uniform plane wave on a perfect panel."""

    propagation: Propagation

    def back(self, field: Tensor) -> Tensor:
        """Propagate `field` back to the panel."""
        return self.propagation.back(field)

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the field of `phase` in the image plane, and its vector-Jacobian product."""
        field, pull_back = linearise_panel(phase)
        return self.propagation(field), lambda x: pull_back(self.propagation.adjoint(x))
