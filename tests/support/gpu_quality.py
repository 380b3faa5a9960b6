"""The score by which a GPU's holograms are compared with the CPU's."""

from support import reference_optics
from support.sample_data import make_sample_scene


def measure_psnr_db(renderer, has_depth):
    """Render the sample scene, and return its PSNR in dB under the reference optics."""
    image, nearness = make_sample_scene(renderer.bench)
    hologram = renderer.render(image, nearness if has_depth else None)
    return reference_optics.score_hologram(hologram, image, nearness if has_depth else 0.5).psnr_db
