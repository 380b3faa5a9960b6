"""Checks of the Docker files that need no Docker engine."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from glob import glob
from importlib.metadata import distributions
from pathlib import Path

import psycopg
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from phasecast_server.settings import Settings
from support.sample_data import ROOT
from support.services import Postgres, find_program

LOCK_LINES = (ROOT / "docker/requirements.txt").read_text().splitlines()
PINNED_VERSIONS = dict(line.split("==") for line in LOCK_LINES if not line.startswith("#"))


def test_lock_file_satisfies_every_requirement():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    marker_environment = {"sys_platform": "linux", "platform_machine": "x86_64"}
    for requirement in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["s3"]
    ):
        if not requirement.marker or requirement.marker.evaluate(marker_environment):
            assert PINNED_VERSIONS[canonicalize_name(requirement.name)] in requirement.specifier


def load_compose_file(file, variant="cpu"):
    environment = os.environ | {"VARIANT": variant, "STORE_SECRET": "s", "FIRST_BOX": "box"}
    environment["PHASECAST_TOKEN"] = "t"
    argv = ["-f", ROOT / "docker" / file, "--profile", "server", "config", "--format", "json"]
    return json.loads(
        subprocess.check_output([find_program("docker-compose"), *argv], env=environment)
    )


@pytest.mark.parametrize("variant", ["cuda", "cpu"])
@pytest.mark.parametrize("file", ["compose.yaml", "compose.cluster.yaml", "compose.join.yaml"])
def test_compose_file_is_valid_and_uses_known_settings(file, variant):
    services = load_compose_file(file, variant)["services"]
    built_services = [service for service in services.values() if "build" in service]
    tags = [service["image"] for service in built_services if "image" in service]
    assert len(tags) == len(set(tags)), "Parallel builds of one tag can fail."
    assert {service["build"]["args"]["VARIANT"] for service in built_services} == {variant}
    for service in built_services:
        assert ("nvidia" in str(service.get("deploy"))) == (variant == "cuda")
        variable_names = {
            key for key in service.get("environment", ()) if key.startswith("PHASECAST_")
        }
        assert variable_names <= {f"PHASECAST_{name.upper()}" for name in Settings.model_fields}


def test_health_check_exit_status_reflects_server_readiness(open_server):
    for port, expected_status in ((open_server.http.base_url.port, 0), (1, 1)):
        argv = [sys.executable, ROOT / "docker/healthy.py"]
        result = subprocess.run(argv, env={"PHASECAST_PORT": str(port)}, capture_output=True)
        assert result.returncode == expected_status


def test_dockerfile_uses_supported_python_and_copies_no_ignored_file():
    dockerfile = (ROOT / "docker/Dockerfile").read_text()
    assert f"python:{(ROOT / '.python-version').read_text().strip()}-" in dockerfile
    sources = " ".join(re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE)).split()
    assert {f"!{source}" for source in sources} <= set((ROOT / ".dockerignore").read_text().split())


def test_no_extra_installs_a_second_opencv():
    for file in ("pyproject.toml", "client/pyproject.toml"):
        project = tomllib.loads((ROOT / file).read_text())["project"]
        groups = [project["dependencies"], *project["optional-dependencies"].values()]
        names = {Requirement(text).name for group in groups for text in group}
        # slmsuite requires opencv-python.
        assert not ("opencv-python-headless" in names and names & {"slmsuite", "opencv-python"})


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="the images hold Linux wheels")
def test_manual_names_every_copyleft_package_and_library_in_the_licence_report():
    packages = [
        package for package in distributions() if canonicalize_name(package.name) in PINNED_VERSIONS
    ]
    report = runpy.run_path(ROOT / "docker/list_licenses.py")["format_report"](packages)
    assert re.search(r"\| libx265 \| GPL-2.0 \| pillow.heif \|", report)
    assert "| libx264 | GPL-2.0 | av |" in report
    assert "| libavcodec | LGPL-3.0 | av |" in report
    assert report.count("\n## ") == len(packages)
    libraries = re.findall(r"^\| (lib\w+) \|", report, re.MULTILINE)
    names = re.findall(r"^## (\S+) .*\n\n- Licence: .*(?:GPL|MPL|Mozilla)", report, re.MULTILINE)
    manual = (ROOT / "docs/operations/deployment.md").read_text()
    assert [name for name in libraries + names if f"`{name}`" not in manual] == []


def test_postgres_upgrade_uses_the_clusters_volume_service_and_image():
    cluster = load_compose_file("compose.cluster.yaml")
    upgrade = load_compose_file("compose.upgrade-postgres.yaml")
    postgres = cluster["services"]["postgres"]
    assert postgres["volumes"][0]["target"] == "/var/lib/postgresql"
    assert upgrade["volumes"]["postgres"] == cluster["volumes"]["postgres"]
    assert upgrade["services"]["upgrade"]["image"] == postgres["image"]
    assert upgrade["services"]["upgrade"]["volumes"][0] == postgres["volumes"][0]
    assert "ports" not in upgrade["services"]["postgres"]


@pytest.mark.large
def test_postgres_upgrade_copies_the_database_or_leaves_no_cluster(monkeypatch):
    """Upgrade from Debian's Postgres to the one on PATH: in CI, from 15 to 18."""
    with Postgres() as target, monkeypatch.context() as patch:
        target.stop()
        data_directory = Path(target._directory) / "db"
        shutil.rmtree(data_directory)
        path = os.pathsep.join([os.path.dirname(target._initdb_path), os.environ["PATH"]])
        environment = {"PATH": path, "PGDATA": str(data_directory), "PGPASSWORD": target.password}
        script = (ROOT / "docker/upgrade-postgres.sh").read_text()

        def run_upgrade(url):
            argv = ["bash", "-c", script, "upgrade", url]
            return subprocess.run(argv, env=environment, **target._process_options).returncode

        patch.setenv("PATH", os.pathsep.join([*glob("/usr/lib/postgresql/*/bin"), path]))
        with Postgres() as source:
            with psycopg.connect(source.url, autocommit=True) as connection:
                connection.execute(f"CREATE ROLE phasecast LOGIN PASSWORD '{source.password}'")
                connection.execute("CREATE DATABASE phasecast OWNER phasecast")
            source_url = f"postgresql://phasecast@127.0.0.1:{source.port}/phasecast"
            with psycopg.connect(source_url, password=source.password) as connection:
                connection.execute("CREATE SCHEMA jobs; CREATE TABLE jobs.steps AS SELECT 42")
            assert run_upgrade(source_url + "_absent") != 0
            assert not data_directory.exists()
            assert run_upgrade(source_url) == 0
        assert run_upgrade(source_url) == 0  # A second run keeps the cluster.
        target.url = f"postgresql://phasecast:{target.password}@127.0.0.1:{target.port}/phasecast"
        target.start()
        with psycopg.connect(target.url) as connection:
            assert connection.execute("TABLE jobs.steps").fetchall() == [(42,)]
