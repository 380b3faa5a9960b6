"""Compatibility between a bench and the bench that a model was trained for."""

import math
from typing import NamedTuple, NoReturn

from phasecast.errors import ModelError
from phasecast.onnx_models.model import Model
from phasecast.optics.bench import Bench

# Limits for a portable model, on each colour's defocus relative to that in training.
_MAX_DEFOCUS_RATIO = 1.15  # the largest over the smallest
_MAX_DEPTH_SCALE = 1.03
_RGB_NM = 638, 520, 450  # assumed for a three-colour model whose card has no bench


class ChannelMapping(NamedTuple):
    """The mapping of one bench colour to a model's channel."""

    channel: int  # index into the training wavelengths
    depth_scale: float = 1  # the bench's depth range as a fraction of the model's


def match_colours(model: Model, bench: Bench, is_three_colour: bool) -> list[ChannelMapping]:
    """Map each colour of `bench` to a channel of `model`, or raise ModelError.

    `is_three_colour` is True for a model that processes three colours in one call.
    """
    card = model.card
    training_bench = card.bench
    keeps_colour_order = is_three_colour and bench.colour_count == 3
    if training_bench and bench.is_fourier != training_bench.is_fourier:
        reject_bench(
            model, f"a bench with {'a' if training_bench.is_fourier else 'no'} focal_length_mm"
        )
    if card.outputs == ("binary",) and bench.modulation != "binary":
        reject_bench(model, 'a panel with modulation = "binary"')
    if card.speckled and training_bench and bench.modulation != training_bench.modulation:
        reject_bench(model, f'a panel with modulation = "{training_bench.modulation}"')
    if training_bench and card.portable and card.planes > 1:
        return _match_by_plane_spacing(model, training_bench, bench)
    if not training_bench and is_three_colour and bench.colour_count == 1:
        return [
            ChannelMapping(
                min(range(3), key=lambda channel: abs(_RGB_NM[channel] - bench.wavelengths_nm[0]))
            )
        ]
    if not training_bench or (card.portable and not bench.depth_range_mm):
        return [
            ChannelMapping(colour if is_three_colour else 0) for colour in range(bench.colour_count)
        ]
    if card.portable:
        return _match_by_defocus(model, training_bench, bench, keeps_colour_order)
    keys = ["pitch_um", "distance_mm", "iris", "focal_length_mm"]
    if bench.depth_range_mm:
        keys.append("depth_range_mm")
    is_uniform = bench.is_uniform and training_bench.is_uniform
    mappings = []
    for colour, colour_bench in enumerate(bench.split_by_colour()):
        (wavelength_nm,) = colour_bench.wavelengths_nm
        relative_errors = [
            abs(wavelength_nm / trained_nm - 1) for trained_nm in training_bench.wavelengths_nm
        ]
        channel = (
            colour % training_bench.colour_count
            if keeps_colour_order
            else relative_errors.index(min(relative_errors))
        )
        for key in keys:
            actual = getattr(colour_bench, key)
            expected = getattr(training_bench.split_by_colour()[channel], key)
            if not math.isclose(actual, expected, rel_tol=card.tolerance):
                suffix = "" if is_uniform else f", at {wavelength_nm:g} nm"
                reject_bench(model, f"{key} = {expected:g}, not {actual:g}{suffix}")
        if relative_errors[channel] > card.tolerance:
            wavelength_list = ", ".join(
                f"{trained_nm:g}" for trained_nm in training_bench.wavelengths_nm
            )
            reject_bench(model, f"wavelengths_nm = [{wavelength_list}], not {wavelength_nm:g}")
        mappings.append(ChannelMapping(colour if keeps_colour_order else channel))
    return mappings


def _match_by_defocus(
    model: Model, training_bench: Bench, bench: Bench, keeps_colour_order: bool
) -> list[ChannelMapping]:
    """Map a shallower bench onto part of the trained depth range, at any pitch and distance."""
    trained_spreads_px = training_bench.depth_spreads_px
    bench_spreads_px = bench.depth_spreads_px
    channels = (
        range(3)
        if keeps_colour_order
        else [trained_spreads_px.index(max(trained_spreads_px))] * bench.colour_count
    )
    scales = [
        spread_px / trained_spreads_px[channel]
        for spread_px, channel in zip(bench_spreads_px, channels, strict=True)
    ]
    if max(scales) > _MAX_DEPTH_SCALE:
        max_range_mm = bench.depth_range_mm / max(scales)
        reject_bench(
            model,
            f"a depth_range_mm of up to {max_range_mm:.3g} here, not {bench.depth_range_mm:g}",
        )
    if keeps_colour_order and max(scales) > _MAX_DEFOCUS_RATIO * min(scales):
        reject_bench(model, f"wavelengths_nm in the ratio of {list(training_bench.wavelengths_nm)}")
    return [ChannelMapping(*pair) for pair in zip(channels, scales, strict=True)]


def _match_by_plane_spacing(
    model: Model, training_bench: Bench, bench: Bench
) -> list[ChannelMapping]:
    """Require the same defocus between a stack's planes as in training."""
    trained_spread_px = training_bench.depth_spreads_px[0]
    if any(
        abs(spread_px / trained_spread_px - 1) > model.card.tolerance
        for spread_px in bench.depth_spreads_px
    ):
        required_range_mm = trained_spread_px * bench.pixel_um**2 / max(bench.wavelengths_nm)
        reject_bench(
            model, f"one wavelength and, on this bench, depth_range_mm = {required_range_mm:.3g}"
        )
    return [ChannelMapping(0)] * bench.colour_count


def reject_bench(model: Model, trained_for: str) -> NoReturn:
    """Raise ModelError with the conditions that `model` was `trained_for`, and how to retrain."""
    hint = "Train it for this bench with your own code, and state that bench with the new file."
    if model.card.network:
        command = f"phasecast train {model.card.network} --bench BENCH.toml -o MODEL.onnx"
        hint = f"Retrain it with: {command}"
    raise ModelError(f"{model.name} was trained for {trained_for}. {hint}")
