"""The process that runs jobs: `phasecast worker`, or the child worker that a server starts."""

import json
import logging
import os
import shutil
import signal
import sys
import threading
from itertools import count
from typing import NoReturn

from filelock import BaseFileLock, FileLock, Timeout

from phasecast.errors import PhasecastError
from phasecast.io.files import make_directory
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import limit_onednn_cache
from phasecast_server.jobs.dispatcher import JobDispatcher
from phasecast_server.observability.logs import make_log_fields, start_logging
from phasecast_server.processes.memory_budget import limit_memory
from phasecast_server.settings import Settings
from phasecast_server.storage.repositories.nodes import Lease, Node, get_node_name
from phasecast_server.storage.store import Store

_CHILD_WORKER_NAME = "worker"  # the stem of a child worker's files in the data directory
_IDLE_TIMEOUT_S = 30  # A child worker then exits, which frees its memory.
log = logging.getLogger("phasecast_server.jobs.worker")


def run_worker(settings: Settings) -> NoReturn:
    """Run a standalone worker. Workers that share a data directory take the GPUs round-robin."""
    devices = Device.parse_list(settings.device)
    store = Store.from_settings(settings)
    worker_index, lock = _lock_free_index(settings)
    device = devices[worker_index % len(devices)]
    limit_memory(settings.max_memory_gb, device.is_cuda)
    with lock:
        _process_jobs(settings, store, f"worker-{worker_index}", device, float("inf"))


def _lock_free_index(settings: Settings) -> tuple[int, BaseFileLock]:
    for worker_index in count():
        try:
            lock = FileLock(settings.data / f"worker-{worker_index}.lock")
            lock.acquire(blocking=False)
            return worker_index, lock
        except Timeout:
            continue
    raise AssertionError


def _process_jobs(
    settings: Settings, store: Store, instance_name: str, device: Device, idle_timeout_s: float
) -> NoReturn:
    start_logging(settings.log_level)
    limit_onednn_cache()
    scratch_directory = settings.data / f"{instance_name}.scratch"
    shutil.rmtree(scratch_directory, ignore_errors=True)
    make_directory(scratch_directory)
    node = Node(get_node_name(settings.data, instance_name), "worker", str(device))
    lease = Lease(store, node, settings.lease_s)
    stop_event = threading.Event()
    if hasattr(os, "nice"):
        os.nice(19)  # On Linux the lease's thread, which has started, keeps its priority.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())
    try:
        dispatcher = JobDispatcher(
            store, node.name, str(device.torch), scratch_directory, settings.model_timeout_s
        )
        log.info(
            "Worker is accepting jobs.", extra=make_log_fields(worker=node.name, device=node.device)
        )
        dispatcher.poll_jobs(stop_event, idle_timeout_s)
    except Exception:
        log.exception("The worker failed.")
        os._exit(1)
    lease.close()
    os._exit(0)  # A job's thread cannot be stopped, and an interrupted job is recovered.


def main(_: str, server_pid: str) -> None:
    """Run a server's child worker. It reads its settings from stdin, and exits when that closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server handles Ctrl+C.
    settings = Settings(**json.loads(sys.stdin.readline()))
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    try:
        with FileLock(settings.data / f"{_CHILD_WORKER_NAME}.lock"):
            device = Device.parse_list(settings.device)[-1]
            limit_memory(settings.max_memory_gb, device.is_cuda, int(server_pid))
            _process_jobs(
                settings, Store.from_settings(settings), _CHILD_WORKER_NAME, device, _IDLE_TIMEOUT_S
            )
    except (PhasecastError, OSError) as error:
        start_logging(settings.log_level)
        log.error("%s", error)
        os._exit(1)
