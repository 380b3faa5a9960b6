from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phasecast import Bench, PhasecastError, Renderer, Training
from phasecast.datasets.directories import read_pairs
from phasecast.ghost.masks.generation import make_mask
from phasecast.networks.loading import load_trained_network
from phasecast.networks.registry import DESIGNS
from phasecast.runtime.device import Device
from phasecast.training import losses
from phasecast.training.recipes.registry import RECIPES
from phasecast.training.shapes import random_scene
from phasecast.training.task import TrainingConfig
from phasecast.training.trainer import Trainer
from support.processes import assert_cli_error, run_cli
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    VOLUME_BENCH,
    encode_image_bytes,
    format_flat_toml,
    make_sample_image,
    make_sample_scene,
)

CPU = Device.from_name("cpu")
SMALL_BENCH = Bench(64, 48, 8.0, (520.0,), 14.0, 48, 32, iris=0.7, depth_range_mm=3.0)
DEFAULT_BENCH_NETWORKS = ("near", "deepcgh", "mdhgn", "volume-unet", "binary-unet", "fringe-gan")


def test_every_network_has_one_recipe():
    assert [recipe.name for recipe in RECIPES] == [spec.name for spec in DESIGNS]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
@pytest.mark.large
def test_trainer_improves_every_network_on_a_fixed_batch(recipe):
    torch.manual_seed(0)
    bench = replace(SMALL_BENCH, depth_range_mm=6.0 if recipe.takes_scenes else 0)
    bench = None if recipe.name in DEFAULT_BENCH_NETWORKS else bench
    network = recipe.build_network("shipped", make_mask("random", 8, 16))
    task = recipe.build_task(network, TrainingConfig(CPU, bench, [make_sample_image(COLOUR_BENCH)]))
    fixed_batch_task = replace(
        task,
        compute_loss=lambda *_: task.compute_loss(np.random.default_rng(1), 0),
        learning_rate=3e-3,
    )
    # These two start on a plateau.
    steps = 45 if recipe.name in ("speckle-resnet", "volume-unet") else 20
    scores = list(
        Trainer(fixed_batch_task, CPU.torch, steps, 0, {"preset": recipe.name, "size": "shipped"})
    )
    assert scores[-1] > scores[0] + 0.1


@pytest.mark.parametrize("name", ["fast", "fine-depth"])
@pytest.mark.large
def test_phasenet_trains_on_random_benches(tmp_path, name):
    scores = []
    training_run = Training(name, tmp_path / "w", steps=2, size="large")
    training_run.run(lambda _, score_db: scores.append(score_db))
    assert 15 < min(scores) < 60
    assert load_trained_network(tmp_path / "w")[0].composer.detail.width == 64


@pytest.mark.large
def test_resumed_run_matches_uninterrupted_run(tmp_path):
    def create_training(output, **options):
        return Training(
            "gan-holo", tmp_path / output, SMALL_BENCH, steps=6, **{"seed": 3, **options}
        )

    def interrupt_step_5(step, _):
        if step == 5:
            raise KeyboardInterrupt

    create_training("uninterrupted").run()
    create_training("reseeded", seed=4).run()
    with pytest.raises(KeyboardInterrupt):
        create_training("resumed").run(interrupt_step_5, checkpoint_every=3)
    for options, message in (({}, "--resume"), ({"resume": True, "seed": 4}, "seed 3, not 4")):
        with pytest.raises(PhasecastError, match=message):
            create_training("resumed", **options)
    resumed = create_training("resumed", resume=True)
    resumed.run()
    expected, actual, reseeded = (
        load_trained_network(tmp_path / name)[0].leave.weight
        for name in ("uninterrupted", "resumed", "reseeded")
    )
    assert resumed.first_step == 3
    assert torch.equal(expected, actual)
    assert not torch.equal(expected, reseeded)
    assert not resumed.checkpoint.exists()


@pytest.mark.large
def test_command_in_bench_mismatch_error_trains_a_matching_model(tmp_path):
    with pytest.raises(PhasecastError, match=r"pitch_um = 6\.4, not 8") as caught:
        Renderer(GREY_BENCH, "holo-encoder")
    (tmp_path / "BENCH.toml").write_text(format_flat_toml(GREY_BENCH.to_dict()))
    argv = str(caught.value).split("phasecast ")[1].split()
    result = run_cli(*argv, "--steps", 2, "--no-perceptual", cwd=tmp_path)
    assert (result.stderr, "step 2 of 2" in result.stdout) == ("", True)
    assert (
        Renderer(GREY_BENCH, tmp_path / "MODEL.onnx")
        .render(make_sample_image(GREY_BENCH))
        .levels.std()
        > 10
    )
    assert b"site-packages" not in (tmp_path / "MODEL.onnx").read_bytes()
    (tmp_path / "fast.safetensors").write_text("mine")
    assert_cli_error(run_cli("train", "fast", cwd=tmp_path), "would be lost")


def test_perceptual_loss_is_off_by_default_even_if_installed(tmp_path, monkeypatch):
    (tmp_path / "huggingface_hub.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert not Training("holo-encoder", tmp_path / "weights", GREY_BENCH).config.perceptual


def test_synthetic_scenes_are_deterministic_textured_and_uniform_in_depth():
    scenes = [random_scene(np.random.default_rng(seed), 48, 64) for seed in [*range(300), 0]]
    assert all(np.array_equal(*pair) for pair in zip(scenes[0], scenes[-1], strict=True))
    densities = np.histogram([nearness for _, nearness in scenes], 8, (0, 1), density=True)[0]
    assert abs(densities - 1).max() < 0.25
    gradients = [abs(np.diff(image.astype(int), axis=0)).mean() for image, _ in scenes]
    assert np.median(gradients) > 3


@pytest.mark.parametrize(
    "names",
    [
        ("room.png", "room-depth.png"),
        ("RGB_01.PNG", "Depth_01.png"),
        ("images/7.png", "depth/7.png"),
    ],
)
def test_training_crops_scenes_from_rgbd_pairs(tmp_path, names):
    image, nearness = make_sample_scene(VOLUME_BENCH)
    for name, pixels in zip(names, (image, (65535 * nearness).astype(np.uint16)), strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encode_image_bytes(pixels))
    (pair,) = Training("tensor-holography", tmp_path / "w", scenes=tmp_path).config.pairs
    assert np.array_equal(pair[..., :3], image)
    assert abs(pair[..., 3] / 255 - nearness).max() < 3e-3
    config = TrainingConfig(CPU, pairs=[np.full((9, 9, 4), 51, np.uint8)])
    crops = [config.sample_scene(np.random.default_rng(seed), 16, 16)[1] for seed in range(10)]
    assert 0 < sum(bool((crop == 0.2).all()) for crop in crops) < 10
    (tmp_path / "lone.png").write_bytes(encode_image_bytes(image))
    with pytest.raises(PhasecastError, match=r"lone\.png is not one of a pair"):
        read_pairs(tmp_path)


@given(st.integers(0, 2**32))
def test_losses_match_their_definitions(seed):
    x, y = np.random.default_rng(seed).random((2, 6, 7))
    prediction = torch.tensor(x)
    target = torch.tensor(y)
    for loss, value in (
        (losses.compute_mse(prediction, target), np.mean((x - y) ** 2)),
        (losses.compute_rmse(prediction, target), np.mean((x - y) ** 2) ** 0.5),
        (losses.compute_l1(prediction, target), np.mean(abs(x - y))),
        (
            losses.compute_accuracy_loss(prediction, target),
            1 - (x * y).sum() / ((x * x).sum() * (y * y).sum()) ** 0.5,
        ),
        (losses.compute_npcc(prediction, target), -np.corrcoef(x.ravel(), y.ravel())[0, 1]),
        (losses.compute_bce(prediction.logit(), 1), -np.log(x).mean()),
        (
            losses.compute_total_variation(prediction),
            abs(np.diff(x)).mean() + abs(np.diff(x.T)).mean(),
        ),
        (losses.compute_data_fidelity_loss((prediction + 0j) * 1j, prediction + 0j), 0),
    ):
        assert float(loss) == pytest.approx(value, abs=1e-5)


def test_perceptual_loss_penalises_noise_more_than_equal_brightness_error():
    try:
        perceptual_loss = losses.PerceptualLoss(CPU)
    except PhasecastError as error:
        pytest.skip(str(error))
    image = torch.tensor(make_sample_image(COLOUR_BENCH)).permute(2, 0, 1) / 255
    noise = 0.05 * torch.randn(image.shape[1:], generator=torch.Generator().manual_seed(0))
    assert perceptual_loss(image, image) == 0
    assert perceptual_loss(image + noise, image) > 3 * perceptual_loss(image + 0.05, image)
