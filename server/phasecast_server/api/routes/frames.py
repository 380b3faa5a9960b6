"""Routes that send frames to a display: images, precomputed levels and test patterns."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, File, Form, Query, Request, UploadFile
from pydantic import BaseModel, ConfigDict, Field

from phasecast.errors import PhasecastError
from phasecast.rendering.alignment_patterns import Pattern
from phasecast_server.api.dependencies import DisplayDep, DisplayManagerDep, restrict_form_fields
from phasecast_server.api.ordered_route import OrderedRoute, TicketDep, abandon_on_disconnect
from phasecast_server.api.scene_fields import SCENE_FIELDS
from phasecast_server.api.scene_form import SceneLoaderDep
from phasecast_server.displays.delivery import wait_until_shown
from phasecast_server.displays.frame_submission import FrameInput, add_to_sequence, show_content
from phasecast_server.displays.hologram_files import load_frame_content

router = APIRouter(prefix="/displays/{name}", tags=["frames"], route_class=OrderedRoute)


class FrameResponse(BaseModel):
    """The result of submitting a frame."""

    seq: int | None = Field(default=None, description="The frame's sequence number.")
    shown: bool | None = Field(default=None, description="True, after wait=shown.")
    frames: int | None = Field(
        default=None, description="The sequence's length, after to=sequence."
    )
    depth_reading: str | None = Field(default=None, description="How the depth was read.")


@dataclass
class FrameDestination:
    """Where a frame is sent, and whether the response waits until it is shown."""

    request: Request
    ticket: TicketDep
    displays: DisplayManagerDep
    display: DisplayDep
    wait: Annotated[
        Literal["shown"] | None, Query(description="Wait until the frame has settled on the panel.")
    ] = None
    timeout_s: Annotated[float, Query(gt=0, le=600, description="The timeout of wait=shown.")] = 10
    to: Annotated[
        Literal["sequence"] | None,
        Query(description="Append the frame to the sequence instead of showing it."),
    ] = None
    duration_s: Annotated[
        float | None,
        Query(gt=0, le=86_400, description="With to=sequence: how long the frame is shown."),
    ] = None

    def __post_init__(self) -> None:
        # Ignoring a misspelt `wait` would let the client trigger its camera too early.
        unexpected = self.request.query_params.keys() - {"wait", "timeout_s", "to", "duration_s"}
        if unexpected or (self.wait and self.to) or (self.duration_s and not self.to):
            raise PhasecastError(
                "The query accepts either wait=shown with timeout_s, or to=sequence "
                "with duration_s."
            )

    async def submit_frame(self, content: FrameInput) -> FrameResponse:
        """Show `content`, or append it to the sequence, as the query specifies."""
        display = self.display
        if self.to:
            frame_count, frame_content = await add_to_sequence(
                self.displays, display, self.ticket, content, self.duration_s
            )
            return FrameResponse(frames=frame_count, depth_reading=frame_content.depth_reading)
        with abandon_on_disconnect(self.request, display.frame_order):
            seq, frame_content = await show_content(display, self.ticket, content)
        if self.wait:
            await wait_until_shown(display, seq, self.timeout_s)
        return FrameResponse(
            seq=seq, shown=True if self.wait else None, depth_reading=frame_content.depth_reading
        )


FrameDestinationDep = Annotated[FrameDestination, Depends()]


@router.post(
    "/frames", dependencies=[restrict_form_fields(*SCENE_FIELDS)], response_model_exclude_none=True
)
async def post_frame(destination: FrameDestinationDep, load_scene: SceneLoaderDep) -> FrameResponse:
    """Render an image and send it to the display's drivers. Responds once it is rendered."""
    return await destination.submit_frame(
        partial(load_scene, depth_stream=destination.display.depth_stream)
    )


@router.post(
    "/levels",
    dependencies=[restrict_form_fields("hologram", "raw")],
    response_model_exclude_none=True,
)
async def post_levels(
    destination: FrameDestinationDep,
    hologram: Annotated[
        UploadFile,
        File(description="A PNG or BMP of the panel's size, or of its stacked subframes."),
    ],
    raw: Annotated[bool, Form(description="Add no alignment and no correction.")] = False,
) -> FrameResponse:
    """Send a precomputed hologram."""
    display = destination.display
    return await destination.submit_frame(
        await display.render_queue.run_decode(
            load_frame_content, hologram.file, display.config, raw
        )
    )


class PatternRequest(BaseModel):
    """A test pattern and its parameters."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str = Field(description="flat, grating, lens, checkerboard, vortex or f.")
    turns: float | None = None
    period_px: float | None = None
    angle_deg: float | None = None
    focal_mm: float | None = None
    charge: int | None = None


@router.post("/patterns", response_model_exclude_none=True)
async def post_pattern(destination: FrameDestinationDep, request: PatternRequest) -> FrameResponse:
    """Send a test pattern."""
    return await destination.submit_frame(Pattern(**request.model_dump()))
