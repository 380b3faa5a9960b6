import pytest

from phasecast_client import RefusedError
from support.sample_data import VOLUME_BENCH


def test_calibration_job_requires_a_sign_that_captures_cannot_show(server):
    client = server.client
    client.put_display("unsigned", VOLUME_BENCH.to_dict())
    with pytest.raises(RefusedError, match="swaps near and far"):
        client.jobs.calibrate("unsigned", 520)
    with pytest.raises(RefusedError, match="camera"):  # The next check, since it has no driver.
        client.jobs.calibrate("unsigned", 520, sign=1)
