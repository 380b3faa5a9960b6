from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phasecast import Bench
from phasecast.datasets.random_benches import sample_bench
from phasecast.datasets.sampling import sample_target
from phasecast.networks.phasenet.network import PhaseNet, build_ideal_model
from phasecast.networks.phasenet.phase_encoder import ENCODER_VERSION
from phasecast.networks.phasenet.sidebands import apply_high_pass, make_low_pass
from phasecast.optics.bench import WHITE_LEVEL
from phasecast.optics.forward_model import IdealModel
from phasecast.optics.stray_light import require_clearance
from phasecast.training.losses import compute_image_loss
from support import reference_optics
from support.sample_data import make_sample_image

BENCH = Bench(360, 240, 8.0, (520.0,), 70.0, 280, 170)
AMPLITUDE = torch.tensor(
    reference_optics.convert_to_amplitude(make_sample_image(BENCH)), dtype=torch.float32
)
IDEAL_MODEL = build_ideal_model(BENCH, torch.device("cpu"))


@dataclass
class NonUniformBeamModel:
    """A ForwardModel whose beam is brighter on one side, differentiated by autograd."""

    ideal: IdealModel

    def back(self, field):
        return self.ideal.back(field)

    def compute_field(self, phase):
        return self.ideal.propagation(torch.linspace(0.8, 1.2, 360) * (1j * phase).exp())

    def linearise(self, phase):
        field, vjp = torch.func.vjp(self.compute_field, phase)
        return field, lambda cotangent: vjp(cotangent)[0]


def compute_error(field):
    return float((field.abs() - AMPLITUDE * WHITE_LEVEL**0.5).square().mean())


@torch.no_grad()
def test_refiners_compensate_for_the_supplied_forward_model():
    network = PhaseNet.load("fine")
    non_uniform_model = NonUniformBeamModel(IDEAL_MODEL)
    mismatched_phase = network(AMPLITUDE, network.prepare(BENCH, IDEAL_MODEL))
    matched_phase = network(AMPLITUDE, network.prepare(BENCH, non_uniform_model))
    mismatched_error = compute_error(non_uniform_model.compute_field(mismatched_phase))
    assert compute_error(non_uniform_model.compute_field(matched_phase)) < mismatched_error / 2


@torch.no_grad()
def test_base_phase_is_added_to_the_image_phase():
    network = PhaseNet.load("fast")
    base_phase = 1.5 * torch.linspace(0, 6, 280).sin().expand(1, 170, 280)
    plans = (network.prepare(BENCH, IDEAL_MODEL, base_phase=phase) for phase in (None, base_phase))
    default_field, shifted_field = (
        IDEAL_MODEL.linearise(network(AMPLITUDE, plan))[0] for plan in plans
    )
    phase_error = (shifted_field * default_field.conj() * (-1j * base_phase).exp()).angle()
    assert phase_error.abs().mean() < 0.1
    assert compute_error(shifted_field) < 1.5 * compute_error(default_field)


@pytest.mark.parametrize(
    ("cycles_per_px", "top_gain", "bottom_gain"), [(0, 0, 0), (0.15, 1, 0), (0.4, 1, 1)]
)
def test_high_pass_follows_a_cutoff_that_varies_by_row(cycles_per_px, top_gain, bottom_gain):
    cutoffs = torch.where(torch.arange(301) < 150, 0.05, 0.25)[None], torch.full((1, 70), 0.5)
    filters = [make_low_pass(cutoff, torch.full_like(cutoff, 12)) for cutoff in cutoffs]
    ripple = (
        (2 * torch.pi * cycles_per_px * torch.arange(301.0)).cos()[None, :, None].repeat(1, 1, 70)
    )
    filtered = apply_high_pass(ripple, *filters)
    assert torch.allclose(filtered[:, 50:140], top_gain * ripple[:, 50:140], atol=0.01)
    assert torch.allclose(filtered[:, 160:250], bottom_gain * ripple[:, 160:250], atol=0.01)


@given(st.integers(0, 2**32))
def test_random_training_benches_and_targets_are_valid(seed):
    rng = np.random.default_rng(seed)
    bench = sample_bench(rng, 168)
    require_clearance(bench)
    target = sample_target(rng, [np.full((40, 50, 3), 200, np.uint8)], *bench.roi_shape)
    assert target.shape == bench.roi_shape
    assert 0 <= target.min() <= target.max() <= 1


def test_image_loss_penalises_a_dim_image():
    dim_loss = compute_image_loss(0.5 * AMPLITUDE**2, AMPLITUDE)[0]
    offset_loss = compute_image_loss(AMPLITUDE**2 + 0.01, AMPLITUDE)[0]
    assert dim_loss > offset_loss


def test_weights_without_a_version_keep_the_first_encoder_until_fine_tuned():
    state = PhaseNet.load("fast").state_dict()
    assert state.pop("encoder.version") == 2
    network = PhaseNet("fast")
    network.load_state_dict(state)
    assert network.state_dict()["encoder.version"] == 1
    bench = Bench(512, 384, 8.0, (520.0,), 100.0, 400, 288)
    carrier = network.prepare(
        bench, build_ideal_model(bench, torch.device("cpu"))
    ).encoder_plan.carrier
    field = torch.randn(2, 1, *bench.shape) * (torch.arange(512) > 256) / 9 + (
        torch.arange(512) < 200
    )
    assert carrier.select_columns(*field, torch.ones_like(field[0]) / 2, 1).has_carrier.numel() == 1
    network.encoder.version = ENCODER_VERSION
    assert network.state_dict()["encoder.version"] == 2
