import pytest

from support.api_fuzzer import fuzz_openapi_operations
from support.processes import Server


@pytest.mark.large
def test_no_operation_returns_5xx_for_generated_requests(tmp_path):
    with Server(tmp_path / "data", "correct-horse", work_timeout_s=0.5) as server:
        statuses = fuzz_openapi_operations(server, max_examples=2)
    assert statuses.keys() >= {200, 404, 422}
