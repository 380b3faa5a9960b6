"""An uploaded video is opened under limits before a job is created for it."""

import io
import sys

import pytest

from phasecast.errors import TooLargeError
from phasecast_server.processes import video_trial
from support.sample_data import VOLUME_BENCH
from support.videos import encode_movie_with_false_sample_count, encode_video, make_numbered_frames

VALID_MOVIE = encode_video(io.BytesIO(), make_numbered_frames(3), "png", muxer="mov").getvalue()


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
@pytest.mark.parametrize("field", ["files", "depth"])
def test_upload_whose_header_fills_gigabytes_is_rejected(open_server, field):
    open_server.client.put_display("trial", VOLUME_BENCH.to_dict())
    job_count = len(open_server.client.jobs.all())
    videos = {"files": VALID_MOVIE, field: encode_movie_with_false_sample_count(80_000_000)}
    response = open_server.http.post(
        "/v1/renders",
        data={"display": "trial"},
        files={name: ("film.mov", data) for name, data in videos.items()},
    )
    assert response.status_code == 413
    assert "1,024 MiB of memory" in response.text
    assert ("depth video" in response.text) == (field == "depth")
    assert len(open_server.client.jobs.all()) == job_count


def test_trial_is_stopped_at_its_timeout(monkeypatch):
    monkeypatch.setattr(video_trial, "TRIAL_TIMEOUT_S", 0.02)
    with pytest.raises(TooLargeError, match=r"limit of 0\.02 s"):
        video_trial.validate_video(VALID_MOVIE, is_depth=False)
