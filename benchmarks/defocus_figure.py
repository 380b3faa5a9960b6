"""Draw the README's comparison of a smooth-phase hologram and a multiplexed one."""

import argparse
from dataclasses import replace
from pathlib import Path

from PIL import Image

from phasecast import Bench, Eye, Renderer, simulate
from phasecast.io.contact_sheet import make_contact_sheet
from phasecast_server.cli.demo.sample_scene import draw_sample_scene
from workloads import RGB_NM

BENCH = Bench(448, 288, 8.0, RGB_NM, 16.0, 400, 224, 0.7, 9.0, eyepiece_focal_length_mm=50.0)
OFF_AXIS_EYE = Eye(0.8, (0.6, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_output = Path(__file__).parents[1] / "docs/images/defocus.jpg"
    parser.add_argument("--output", type=Path, default=default_output)
    output = parser.parse_args().output
    scene = draw_sample_scene(*BENCH.roi_shape)
    holograms = {
        "fine": Renderer(BENCH, "fine").render(*scene),
        "multiplex": Renderer(replace(BENCH, subframe_count=8), "multiplex").render(*scene),
    }
    images = {
        f"{name}, {caption}": simulate(hologram, "near", eye=eye)
        for caption, eye in (("focused near", None), ("pupil 0.6 mm off axis", OFF_AXIS_EYE))
        for name, hologram in holograms.items()
    }
    Image.fromarray(make_contact_sheet(images, 2, BENCH.roi_width)).save(output, quality=88)


if __name__ == "__main__":
    main()
