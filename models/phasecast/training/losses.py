"""Loss functions. Each takes the prediction first and the target second."""

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from phasecast.errors import PhasecastError
from phasecast.runtime.device import Device

PERCEPTUAL_MODEL = "timm/resnet18.a1_in1k"

# Below this mean square error, 40 dB, further improvement of an image barely lowers the loss.
_MSE_FLOOR = 1e-4
_BLACK_RADIUS_PX = 4
_STATIC_RADIUS_PX = 24

compute_mse = functional.mse_loss
compute_l1 = functional.l1_loss


def compute_rmse(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the root mean square error, with a finite gradient at zero."""
    return (compute_mse(prediction, target) + 1e-12) ** 0.5


def compute_psnr(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the PSNR in dB for a peak value of 1. It is a metric, and has no gradient."""
    return -10 * compute_mse(prediction.detach(), target).log10()


def apply_optimal_gain(prediction: Tensor, target: Tensor) -> Tensor:
    """Scale each image of `prediction` by its least-squares gain against `target`."""
    overlap = (prediction * target).sum((-2, -1), keepdim=True)
    power = (prediction * prediction).sum((-2, -1), keepdim=True)
    return prediction * (overlap / (power + 1e-12))


def compute_accuracy_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return 1 minus DeepCGH's accuracy: the mean cosine similarity of intensity images."""
    return (
        1
        - functional.cosine_similarity(prediction.flatten(-2), target.flatten(-2), -1, 1e-4).mean()
    )


def compute_npcc(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the negative Pearson correlation coefficient, averaged over images: -1 at best."""
    return (
        compute_accuracy_loss(*(x - x.mean((-2, -1), keepdim=True) for x in (prediction, target)))
        - 1
    )


def compute_bce(logits: Tensor, label: float) -> Tensor:
    """Return the binary cross entropy of `logits` against the constant `label`."""
    logits = logits.float()
    return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))


def compute_total_variation(planes: Tensor) -> Tensor:
    """Return the anisotropic total variation of (..., height, width) `planes`, per pixel."""
    return planes.diff(dim=-1).abs().mean() + planes.diff(dim=-2).abs().mean()


class PerceptualLoss:
    """The squared distance of two images' first-stage features in an ImageNet ResNet-18.

    Images are (1 or 3, rows, columns), from 0 to 1. The weights come from Hugging Face.
    """

    def __init__(self, device: Device) -> None:
        try:
            from huggingface_hub import hf_hub_download

            file = hf_hub_download(PERCEPTUAL_MODEL, "model.safetensors")
        except Exception as error:  # The hub's client has many types for a failed download.
            raise PhasecastError(
                f"The perceptual loss needs huggingface-hub and {PERCEPTUAL_MODEL} from "
                f"Hugging Face: {str(error)[:120]}. Install it, or omit --perceptual."
            ) from error
        self._weights = {name: value.to(device.torch) for name, value in load_file(file).items()}

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        predicted_features = self._extract_features(prediction)
        target_features = self._extract_features(target)
        return compute_mse(predicted_features, target_features) / (
            target_features.square().mean() + 1e-6
        )

    def _extract_features(self, image: Tensor) -> Tensor:
        x = self._apply_conv_norm(
            (image.expand(1, 3, -1, -1) - 0.45) / 0.225, "conv1", "bn1", stride=2
        )
        x = functional.max_pool2d(x.relu(), 3, 2, 1)
        for block in ("layer1.0", "layer1.1"):
            inner = self._apply_conv_norm(x, f"{block}.conv1", f"{block}.bn1").relu()
            x = (x + self._apply_conv_norm(inner, f"{block}.conv2", f"{block}.bn2")).relu()
        return x

    def _apply_conv_norm(self, x: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        kernel = self._weights[f"{convolution}.weight"]
        mean, variance, weight, bias = (
            self._weights[f"{norm}.{part}"]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(x, mean, variance, weight, bias)


def compute_image_loss(
    intensity: Tensor, target: Tensor, weight: Tensor | float = 1, extra_mse: Tensor | float = 0
) -> tuple[Tensor, Tensor]:
    """Return the loss of `intensity` against a `target` amplitude, and the mean PSNR in dB.

    The error is taken at a fixed brightness, so a dim image scores badly. Its logarithm weights
    all images equally. A second term holds the least-squares gain at 1, which keeps the white
    level equal across colours and images. `weight` scales each pixel's error, and `extra_mse` is
    added to each image's mean square error.
    """
    amplitude = (intensity + 1e-7) ** 0.5
    error = ((amplitude - target).square() * weight).mean((-2, -1))
    # The constant exempts a black image, whose gain is undefined.
    gain = ((amplitude * target).mean((-2, -1)) + 2e-3) / (intensity.mean((-2, -1)) + 2e-3)
    log_error = (error + extra_mse + _MSE_FLOOR).log()
    gain_penalty = 50 * (gain - 1).abs().clamp(max=0.03) * (gain - 1).abs()
    loss = log_error + gain_penalty
    return loss.mean(), -10 * error.detach().log10().mean()


def compute_black_error(intensity: Tensor, target: Tensor) -> Tensor:
    """Return each image's mean intensity, counting only black pixels far from any lit one."""
    return (intensity * _is_isolated(target > 0, _BLACK_RADIUS_PX)).mean((-2, -1))


def compute_flicker_error(intensity: Tensor, target: Tensor) -> Tensor:
    """Return the mean square change of amplitude between two frames, where `target` is static.

    Both arguments are (2, height, width).
    """
    is_static = _is_isolated(target[:1] != target[1:], _STATIC_RADIUS_PX)
    return (((intensity + 1e-4) ** 0.5).diff(dim=0).square() * is_static).mean()


def _is_isolated(mask: Tensor, radius_px: int) -> Tensor:
    """Return where no pixel of `mask`, (count, height, width), is within `radius_px`."""
    dilated = mask.float()
    for _ in range(2):
        dilated = functional.max_pool1d(dilated, 2 * radius_px + 1, 1, radius_px).mT
    return dilated == 0


def compute_data_fidelity_loss(field: Tensor, label: Tensor) -> Tensor:
    """Return the RMS distance of complex fields, ignoring each colour's invisible global phase."""
    offset = (label * field.conj()).sum((-2, -1), keepdim=True).detach().sgn()
    return 2**0.5 * compute_rmse(torch.view_as_real(field * offset), torch.view_as_real(label))


def compute_focal_stack_loss(prediction: Tensor, target: Tensor, defocus: Tensor) -> Tensor:
    """Return the L1 error of amplitudes and their gradients, weighted towards pixels in focus.

    `defocus` is each pixel's nearness minus that of the focal plane.
    """
    attention = (-3 * defocus.abs()).exp()
    error = (prediction - target) * attention / attention.mean()
    return error.abs().mean() + compute_total_variation(error)
