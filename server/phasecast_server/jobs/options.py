"""Typed job options: one frozen model for each job kind.

`Job.options` holds their JSON form, which is stored in the database and returned by the API. Field
names are therefore stored keys. A new field needs a default, so that existing jobs still parse.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from phasecast.alignment import Alignment
from phasecast.scenes.depth.options import DepthOptions
from phasecast_server.storage.repositories.jobs import Job


class JobOptions(BaseModel):
    """Conversion between typed options and their stored form."""

    # A server of a later release that shares the store may add keys.
    model_config = ConfigDict(frozen=True, extra="ignore")

    @classmethod
    def from_job(cls, job: Job) -> Self:
        """Parse the stored options of `job`."""
        return cls.model_validate(job.options)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which has only the fields that were set explicitly."""
        return self.model_dump(exclude_unset=True)


class TrainOptions(JobOptions):
    """Options of a `train` job."""

    network: str
    name: str  # of the resulting model
    dataset: str | None = None
    display: str | None = None
    bench: dict[str, Any] | None = None  # as from `Bench.to_dict`
    start_from: str | None = None  # "shipped" or "model:NAME", when fine-tuning
    mask: list[str] | None = None  # a sliding mask, one string of digits per row
    learn_mask: bool = False
    size: str | None = None
    steps: int | None = None
    seed: int = 0
    perceptual: bool = False
    checkpoint_every: int = 50


class CalibrateOptions(JobOptions):
    """Options of a `calibrate` job."""

    display: str
    wavelength_nm: float
    bench: dict[str, Any]  # as from `Bench.to_dict`, with the display's focus applied
    sign: int | None = None  # of the phase; None lets the fit determine it
    live: bool = False  # whether the driver's camera takes the captures


class Orientation(BaseModel):
    """The flips and rotation of an alignment, which apply before rendering."""

    model_config = ConfigDict(frozen=True)

    flip_x: bool
    flip_y: bool
    rotation_deg: int

    @classmethod
    def from_alignment(cls, alignment: Alignment) -> Self:
        """Copy the flips and rotation of `alignment`."""
        return cls.model_validate(alignment, from_attributes=True)

    def to_alignment(self) -> Alignment:
        """Return an alignment with these flips and rotation, and defaults otherwise."""
        return Alignment(flip_x=self.flip_x, flip_y=self.flip_y, rotation_deg=self.rotation_deg)


class RenderOptions(JobOptions):
    """Options of a `render` job."""

    display: str | None
    bench: dict[str, Any]  # as from `Bench.to_dict`, with the display's focus applied
    method: str
    calibrations: list[str]  # one calibration id per colour, or empty
    orientation: Orientation
    source: str  # a video file or an image directory, relative to the job's input directory
    depth: str | None  # the same for the depth input
    side_by_side: bool
    depth_options: DepthOptions
    depth_model: str | None = None  # model:NAME@VERSION
    alignment: Alignment | None = None  # as in `RenderConfig`


class LensOptions(JobOptions):
    """Options of a `lens` job: `camera` and `surface` for a design, `start_from` to fine-tune."""

    name: str  # of the resulting lens
    dataset: str | None
    steps: int | None
    seed: int
    task: str
    camera: dict[str, Any] | None = None
    surface: str | None = None
    start_from: str | None = None  # the name of the lens whose decoder is fine-tuned
