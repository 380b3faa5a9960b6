"""A soak test of concurrent drivers, live input, requests and training.

SOAK_MINUTES sets the duration, by default 20.
"""

import hashlib
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch

from phasecast import Bench, Hologram, Renderer
from phasecast_client import RefusedError
from support.processes import Server, list_worker_pids
from support.sample_data import encode_image_bytes, make_sample_image

DURATION_MINUTES = float(os.environ.get("SOAK_MINUTES", 20))
WARM_UP_FRACTION = 0.15
SMALL_BENCH = Bench(512, 384, 8.0, (520.0,), 100.0, 400, 288)
# The twins differ only in their images, so a misrouted frame still has a valid shape.
BENCHES = {
    "twin-a": SMALL_BENCH,
    "twin-b": SMALL_BENCH,
    "colour": replace(SMALL_BENCH, wavelengths_nm=(638.0, 520.0, 450.0), distance_mm=120, bits=10),
    "hd": Bench(1920, 1080, 8.0, (532.0,), 300.0, 1600, 880),
}
LIVE_INPUT_FPS = {"twin-a": 10, "colour": 3}  # The other displays get POST requests.


def hash_levels(levels):
    return hashlib.sha256(levels).digest()


def read_rss_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


class SoakWorkload:
    def __init__(self, server):
        self.server = server
        self.client = server.client
        self.stop_event = threading.Event()
        self.counts = Counter()
        self.posted_digests = {}
        self.received_digests = {}
        self.images = {}
        self.expected_digests = {}
        for index, (name, bench) in enumerate(BENCHES.items()):
            renderer = Renderer(bench, device="cpu")
            self.images[name] = [make_sample_image(bench, 7 * (5 * index + n)) for n in range(5)]
            self.expected_digests[name] = [
                hash_levels(renderer.render(image).levels) for image in self.images[name]
            ]
            holograms = renderer.render_each(self.images[name])
            self.expected_digests[name] += [hash_levels(x.levels) for x in holograms]  # if live
            self.client.put_display(name, bench.to_dict())

    def run_driver(self, name):
        """Disconnect at random times, with or without acknowledging, and reconnect."""
        rng = random.Random(name)
        last_seq = 0
        while not self.stop_event.wait(rng.uniform(0, 2)):
            with self.client.stream(name) as stream:
                disconnect_time = time.monotonic() + rng.uniform(0.1, 15)
                while time.monotonic() < disconnect_time:
                    if frame := stream.receive(0.2):
                        assert frame.seq >= last_seq
                        last_seq = frame.seq
                        self.received_digests[name, frame.seq] = hash_levels(frame.levels)
                        assert self.received_digests[name, frame.seq] in self.expected_digests[name]
                        if rng.random() > 0.01:
                            stream.acknowledge(frame)
            self.counts["driver disconnections"] += 1

    def send_live_frames(self, name):
        with self.client.feed(name) as feed:
            while not self.stop_event.wait(1 / LIVE_INPUT_FPS[name]):
                feed.send(self.images[name][feed.sent % 5])

    def send_requests(self, seed):
        rng = random.Random(seed)
        while not self.stop_event.wait(rng.uniform(0, 1)):
            name = rng.choice([*BENCHES])
            index = rng.randrange(5)
            try:
                self._send_request(rng.randrange(10), name, index)
                self.counts["requests"] += 1
            except RefusedError as error:
                self.counts[f"HTTP {error.status}"] += 1

    def _send_request(self, request_type, name, index):
        image = self.images[name][index]
        if request_type < 3 and name not in LIVE_INPUT_FPS:
            seq = self.client.show(name, encode_image_bytes(image))
            self.posted_digests[name, seq] = self.expected_digests[name][index]
        elif request_type < 5:
            hologram = Hologram.load(self.client.hologram(image, display=name), BENCHES[name])
            assert hash_levels(hologram.levels) == self.expected_digests[name][index]
        elif request_type == 5:
            self.client.simulate(display="twin-a")
        else:
            paths = "/metrics", "/v1/displays", "/v1/jobs", "/v1/displays/twin-a/hologram"
            response = self.server.http.get(paths[request_type - 6])
            if not response.is_success:
                raise RefusedError(response.status_code, response.content)


def test_sustained_load_keeps_frames_correct_and_memory_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(2)
    with Server(tmp_path / "data", "correct-horse", device="cpu") as server:
        workload = SoakWorkload(server)
        job = server.client.jobs.train("fast", steps=10**6)
        rss_samples = []
        server.client.show("twin-a", workload.images["twin-a"][0])
        with ThreadPoolExecutor(16) as pool:
            tasks = [pool.submit(workload.run_driver, name) for name in BENCHES]
            tasks += [pool.submit(workload.send_live_frames, name) for name in LIVE_INPUT_FPS]
            tasks += [pool.submit(workload.send_requests, seed) for seed in range(8)]
            try:
                sample_count = 60 * DURATION_MINUTES
                while len(rss_samples) < sample_count and not any(task.done() for task in tasks):
                    time.sleep(1)
                    pids = server.process.pid, *list_worker_pids(server)
                    rss_samples.append([read_rss_mb(pid) for pid in pids])
            finally:
                workload.stop_event.set()
        for task in tasks:
            task.result()
        job = server.client.jobs.get(job.id)
    steady_samples = rss_samples[int(WARM_UP_FRACTION * len(rss_samples)) :]
    common_keys = workload.posted_digests.keys() & workload.received_digests.keys()
    frame_count = len(workload.received_digests)
    print(f"\n{dict(workload.counts)}, {frame_count} frames checked, {job.step} training steps")
    print(
        "MB of server and worker, each minute:",
        [[round(mb) for mb in sample] for sample in rss_samples[::60]],
    )
    for process_name, rss_mb in zip(
        ("server", "worker"), zip(*steady_samples, strict=True), strict=True
    ):
        print(
            f"{process_name}: {rss_mb[0]:.0f} MB after warm-up, "
            f"then {min(rss_mb):.0f} to {max(rss_mb):.0f}"
        )
    assert not [key for key in workload.counts if key.startswith("HTTP") and key != "HTTP 429"]
    assert common_keys
    assert all(
        workload.posted_digests[key] == workload.received_digests[key] for key in common_keys
    )
    assert (job.state, job.step > 0) == ("running", True)
    assert max(map(sum, steady_samples)) <= 1.05 * sum(steady_samples[0])
    assert max(sample[0] for sample in steady_samples) <= 1.05 * steady_samples[0][0]
