"""Third-party servers, run on loopback. A test is skipped if their program is missing."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from glob import glob

import httpx
import psycopg
import pytest

from support.processes import wait_until


def find_program(name):
    """Return the path of an executable, or skip the test."""
    search_path = [os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")]
    return shutil.which(name, path=os.pathsep.join(search_path)) or pytest.skip(f"needs {name}")


def find_free_ports(count):
    """Return `count` distinct loopback ports that are currently unused."""
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def _is_responding(probe):
    try:
        return bool(probe())
    except OSError, httpx.TransportError, psycopg.OperationalError:
        return False


class Postgres:
    """A server with a password, in its own temporary directory, since it cannot run as root."""

    def __init__(self):
        self._initdb_path = find_program("initdb")
        (self.port,) = find_free_ports(1)
        self._directory = tempfile.mkdtemp()
        self.password = "battery-staple"
        self._process_options = (
            {"user": "nobody", "cwd": self._directory} if os.geteuid() == 0 else {}
        )
        self.url = f"postgresql://lab:{self.password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        if self._process_options:
            shutil.chown(self._directory, "nobody")
        with open(f"{self._directory}/password", "w") as file:
            file.write(self.password)
        arguments = f"-D {self._directory}/db -U lab -A scram-sha-256 --pwfile {file.name}"
        arguments += " -E UTF8 -N"
        subprocess.run(
            [self._initdb_path, *arguments.split()],
            check=True,
            capture_output=True,
            **self._process_options,
        )
        self.start()
        return self

    def start(self):
        """Start the server, and block until it accepts connections."""
        arguments = (
            f"-D {self._directory}/db -h 127.0.0.1 -p {self.port} -k {self._directory}".split()
        )
        argv = [os.path.join(os.path.dirname(self._initdb_path), "postgres"), *arguments]
        self._process = subprocess.Popen(argv, stderr=subprocess.DEVNULL, **self._process_options)
        wait_until(lambda: _is_responding(lambda: psycopg.connect(self.url).close() or True))

    def stop(self):
        """Stop the server without a checkpoint."""
        self._process.send_signal(3)  # SIGQUIT: an immediate shutdown, as in a crash.
        self._process.wait()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)


@contextmanager
def start_s3_server(directory):
    """Run SeaweedFS's S3 server, and yield the environment variables that select it."""
    port_flags = [
        f"{component}.port{suffix}"
        for component in ("s3", "master", "volume", "filer")
        for suffix in ("", ".grpc")
    ]
    ports = dict(zip(port_flags, find_free_ports(len(port_flags)), strict=True))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "lab",
        "AWS_SECRET_ACCESS_KEY": "battery-staple",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    directory.mkdir()
    arguments = [
        find_program("weed"),
        "server",
        f"-dir={directory}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    arguments += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    arguments += ["-s3", "-s3.port.iceberg=0", *(f"-{flag}={port}" for flag, port in ports.items())]
    output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        arguments, env=os.environ | variables, cwd=directory, **output_options
    ) as process:
        try:
            url = f"{variables['AWS_ENDPOINT_URL']}/healthz"
            wait_until(lambda: _is_responding(lambda: httpx.get(url, trust_env=False).is_success))
            yield variables
        finally:
            process.kill()


def create_tls_certificate(directory):
    """Create a self-signed certificate for 127.0.0.1. Return its path and its key's."""
    files = directory / "cert.pem", directory / "key.pem"
    arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    arguments += " -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    arguments += f" -out {files[0]} -keyout {files[1]}"
    subprocess.run([find_program("openssl"), *arguments.split()], check=True, capture_output=True)
    return files


@contextmanager
def start_nginx(directory, server_config, port):
    """Run nginx with `server_config`, and yield once it listens on `port`."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{kind}_temp_path {directory}/{kind};" for kind in kinds)
    global_config = f"daemon off; master_process off; pid {directory}/pid; events {{}}"
    (directory / "nginx.conf").write_text(
        f"{global_config} http {{ access_log off; {temp_paths} {server_config} }}"
    )
    arguments = [find_program("nginx"), "-e", "stderr", "-c", directory / "nginx.conf"]
    with subprocess.Popen(arguments) as process:
        try:
            wait_until(
                lambda: _is_responding(
                    lambda: closing(socket.create_connection(("127.0.0.1", port)))
                )
            )
            yield
        finally:
            process.kill()
