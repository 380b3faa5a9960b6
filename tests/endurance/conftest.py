import pytest

from support.services import Postgres, start_s3_server


@pytest.fixture(params=["sqlite", "postgres"])
def store_settings(request, tmp_path, monkeypatch):
    """Server settings for SQLite with local files, or for Postgres with S3."""
    if request.param == "sqlite":
        yield {}
        return
    with Postgres() as postgres, start_s3_server(tmp_path / "s3") as variables:
        for key, value in variables.items():
            monkeypatch.setenv(key, value)
        yield {"database": postgres.url, "files": "s3://lab/store", "lease_s": 3}
