"""Routes that play a sequence, whose frames come from ?to=sequence or from a render job."""

from functools import partial

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from phasecast.hologram import Hologram
from phasecast_server.api.dependencies import (
    DisplayDep,
    DisplayManagerDep,
    EngineDep,
    JobSupervisorDep,
    StoreDep,
)
from phasecast_server.api.ordered_route import OrderedRoute, TicketDep
from phasecast_server.displays import frame_submission
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.display import Display
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.sequence import MAX_FPS, FrameSequence
from phasecast_server.errors import ConflictError
from phasecast_server.jobs import render_chunks
from phasecast_server.jobs.options import Orientation, RenderOptions
from phasecast_server.storage.repositories.jobs import Job

router = APIRouter(prefix="/displays/{name}/sequence", tags=["frames"], route_class=OrderedRoute)


class PlayRequest(BaseModel):
    """Playback options."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    fps: float | None = Field(
        None, ge=0.01, le=MAX_FPS, description="Default: each frame's own duration, or 30."
    )
    loops: int = Field(1, ge=0, le=10**6, description="0 repeats indefinitely.")


class LoadRequest(BaseModel):
    """The source of a sequence."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    job: str = Field(description="The id of a completed render job.")


class SequenceState(BaseModel):
    """The state of a display's sequence and its playback."""

    frames: int
    playing: bool = Field(description="Whether a frame is still due or unacknowledged.")
    first_seq: int | None
    last_seq: int | None
    most_late_ms: float = Field(description="The longest delay from a frame's due time to display.")
    pending: int = Field(description="Frames that are yet to be rendered for changed settings.")
    notice: str | None = Field(description="Why the last sequence was discarded.")

    @classmethod
    def from_display(cls, display: Display) -> SequenceState:
        """Describe the sequence of `display`."""
        sequence = display.sequence
        playback = display.playback
        return cls(
            frames=len(sequence or ()),
            playing=display.is_playing,
            first_seq=playback.first_seq if playback else None,
            last_seq=playback.last_seq if playback else None,
            most_late_ms=playback.max_lateness_ms if playback else 0,
            pending=sequence.count_stale(display.config) if sequence else 0,
            notice=display.sequence_notice,
        )


@router.get("")
async def get_sequence(display: DisplayDep) -> SequenceState:
    """Return the state of the sequence and its playback."""
    return SequenceState.from_display(display)


@router.put("")
async def load_sequence(
    request: LoadRequest,
    ticket: TicketDep,
    display: DisplayDep,
    displays: DisplayManagerDep,
    engine: EngineDep,
    supervisor: JobSupervisorDep,
    store: StoreDep,
) -> SequenceState:
    """Load a render job's holograms as the sequence. The job must match the display's settings."""
    config = display.config

    def read_holograms() -> FrameSequence:
        job = render_chunks.require_rendered(supervisor.repository.get(request.job))
        _check_job_matches_config(job, config)
        sequence = displays.create_sequence()
        files = render_chunks.read_holograms(store.file_store, job)
        durations_s = render_chunks.read_durations_s(store.file_store, job)
        for (_, file), duration_s in zip(files, durations_s, strict=True):
            hologram = Hologram.load(file, config.focused_config.bench)
            content = FrameContent.from_hologram(hologram, config.scene_key)
            sequence.insert_frame(content, ticket.number, duration_s)
        return sequence

    await frame_submission.replace_sequence(
        display, ticket, partial(engine.run_in_background, read_holograms)
    )
    return SequenceState.from_display(display)


def _check_job_matches_config(job: Job, config: DisplayConfig) -> None:
    options = RenderOptions.from_job(job)
    orientation = Orientation.from_alignment(config.alignment)
    expected = (
        config.focused_config.bench.to_dict(),
        list(config.render_config.calibrations),
        orientation,
        config.focused_config.alignment,
    )
    if (options.bench, options.calibrations, options.orientation, options.alignment) != expected:
        raise ConflictError(
            f"The job {job.id} is for another bench, focus, orientation, phase correction or "
            "calibration than the display has. Render it for this display."
        )


@router.post("/play")
async def play_sequence(
    request: PlayRequest, ticket: TicketDep, display: DisplayDep
) -> SequenceState:
    """Play the sequence. Every driver receives every frame. Sending any other frame stops it."""
    await frame_submission.play_sequence(display, ticket, request.fps, request.loops)
    return SequenceState.from_display(display)


@router.delete("", status_code=204)
async def delete_sequence(ticket: TicketDep, display: DisplayDep) -> None:
    """Stop playback at the frame that is due, and clear the sequence."""
    await frame_submission.clear_sequence(display, ticket)
