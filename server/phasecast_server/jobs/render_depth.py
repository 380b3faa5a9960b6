"""A render job's estimated depth in the file store.

Workers run the depth model on their chunks in any order. The limits are then tracked through all
frames in one pass, so that the result depends on neither the chunks nor the workers.
"""

import io
import json
from collections.abc import Callable

import numpy as np

from phasecast.scenes.depth.limit_tracking import LimitTracker
from phasecast.scenes.depth.prediction import DepthPrediction, DisparityLimits
from phasecast_server.jobs.options import RenderOptions
from phasecast_server.storage.file_store import FileStore
from phasecast_server.storage.repositories.jobs import Job

DIRECTORY = "depth"


def write_prediction(
    file_store: FileStore, job: Job, frame_index: int, prediction: DepthPrediction
) -> None:
    """Store the depth model's output for one frame."""
    buffer = io.BytesIO()
    np.savez(
        buffer,
        disparity=prediction.disparity,
        thumbnail=prediction.thumbnail,
        labels=[prediction.quantity, prediction.convention],
    )
    file_store.write(_get_prediction_key(job, frame_index), buffer.getvalue())


def read_prediction(file_store: FileStore, job: Job, frame_index: int) -> DepthPrediction:
    """Return the depth model's output for one frame."""
    arrays = np.load(io.BytesIO(file_store.read(_get_prediction_key(job, frame_index))))
    quantity, convention = arrays["labels"].tolist()
    options = RenderOptions.from_job(job).depth_options
    return DepthPrediction(arrays["disparity"], arrays["thumbnail"], quantity, convention, options)


def track_limits(file_store: FileStore, job: Job, on_chunk: Callable[[], object]) -> None:
    """Track the limits through every stored prediction, and store them chunk by chunk."""
    tracker = LimitTracker()
    for start_index in range(0, job.steps, job.result["chunk"]):
        limits = [
            tracker.track_limits(read_prediction(file_store, job, frame_index))
            for frame_index in range(start_index, min(start_index + job.result["chunk"], job.steps))
        ]
        file_store.write(_get_limits_key(job, start_index), json.dumps(limits).encode())
        on_chunk()


def read_limits(file_store: FileStore, job: Job, start_index: int) -> list[DisparityLimits]:
    """Return the limits of each frame in the chunk that begins at frame `start_index`."""
    pairs = json.loads(file_store.read(_get_limits_key(job, start_index)))
    return [DisparityLimits(*pair) for pair in pairs]


def _get_prediction_key(job: Job, frame_index: int) -> str:
    return f"{job.prefix}/{DIRECTORY}/{frame_index:06}.npz"


def _get_limits_key(job: Job, start_index: int) -> str:
    return f"{job.prefix}/{DIRECTORY}/{start_index:06}.json"
