import os

from support.api_fuzzer import fuzz_openapi_operations
from support.processes import Server


def test_fuzzed_requests_cause_no_5xx_or_timeout(tmp_path, store_settings):
    # A valid request can take many minutes, so work_timeout_s must interrupt it.
    with Server(tmp_path / "data", "correct-horse", work_timeout_s=10, **store_settings) as server:
        status_counts = fuzz_openapi_operations(server, int(os.environ.get("EXAMPLES", 200)))
    print(f"\n{sorted(status_counts.items())}")
    assert status_counts[200] > status_counts.total() / 20
