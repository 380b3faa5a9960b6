import numpy as np
import pytest
from PIL import Image

from phasecast import Bench, Hologram
from support import reference_optics
from support.processes import run_cli


@pytest.mark.large
def test_demo_hologram_reconstructs_input_image(tmp_path):
    result = run_cli("demo", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Try next" in result.stdout
    output_directory = tmp_path / "phasecast-demo"
    hologram = Hologram.load(
        output_directory / "hologram.png", Bench.load(output_directory / "bench.toml")
    )
    image, depth, near_view, far_view = (
        np.asarray(Image.open(output_directory / f"{name}.png"))
        for name in ("picture", "depth", "near", "far")
    )
    green_hologram = Hologram(hologram.levels[1:2], hologram.bench.split_by_colour()[1])
    intensity = (
        reference_optics.compute_all_in_focus(green_hologram.bench, green_hologram.levels, 1.0)[0]
        / 0.84
    )
    amplitude_error = intensity**0.5 - reference_optics.convert_to_amplitude(image)[1]
    assert (amplitude_error[depth == 65535] ** 2).mean() < 10**-3.3
    for sharp, blurred, focus_mask in (
        (near_view, far_view, depth == 65535),
        (far_view, near_view, depth == 0),
    ):
        mean_squared_errors = [
            ((view - image.astype(int))[focus_mask] ** 2).mean() for view in (sharp, blurred)
        ]
        assert mean_squared_errors[0] < mean_squared_errors[1] / 3
    assert Image.open(output_directory / "side-by-side.png").width > 1600
