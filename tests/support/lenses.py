"""A small camera, and a lens that is fast to design."""

from functools import cache

from phasecast import LensDesign

CAMERA = {"aperture_mm": 2.5, "psf_px": 31, "feature_um": 60, "depths": 2}


@cache
def design_small_lens():
    """Design an extended depth of field lens in 12 steps, once per process."""
    return LensDesign("edof", CAMERA | {"depths": 3}, steps=12).run()
