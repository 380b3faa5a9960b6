"""The output files of the render demo."""

from pathlib import Path

import numpy as np

from phasecast.evaluation.simulation import focal_stack
from phasecast.hologram import Hologram
from phasecast.io.contact_sheet import make_contact_sheet
from phasecast.io.files import make_directory, write_atomically
from phasecast.io.png import encode_image_png


def save_demo_outputs(
    output_directory: Path,
    image: np.ndarray,
    nearness: np.ndarray | None,
    hologram: Hologram,
    method: str,
) -> None:
    """Save the input, the hologram, its simulated reconstructions and a contact sheet as PNGs.

    `image` is uint8, (height, width) or (height, width, 3). `nearness` is (height, width) in
    [0, 1], or None for a 2D image.
    """
    # Subsample every third pixel, since downscaling would average adjacent levels to grey.
    levels = np.stack(list(hologram.levels[:, ::3, ::3]), -1)
    images_by_name = {"picture": image}
    images_by_caption = {"Picture": image, f"Hologram that the driver received ({method})": levels}
    if nearness is None:
        (images_by_name["reconstruction"],) = focal_stack(hologram, ["middle"], "cpu")
        images_by_caption["Simulated reconstruction"] = images_by_name["reconstruction"]
    else:
        images_by_name["depth"] = np.rint(65535 * nearness).astype(np.uint16)
        images_by_name["near"], images_by_name["far"] = focal_stack(
            hologram, ["near", "far"], "cpu"
        )
        images_by_caption["Simulated camera, focused near"] = images_by_name["near"]
        images_by_caption["The same hologram, focused far"] = images_by_name["far"]
    images_by_name["side-by-side"] = make_contact_sheet(
        images_by_caption, column_count=3 if nearness is None else 2
    )
    make_directory(output_directory)
    hologram.save(output_directory / "hologram.png")
    for name, pixels in images_by_name.items():
        write_atomically(output_directory / f"{name}.png", encode_image_png(pixels))
