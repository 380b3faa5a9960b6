"""Fixed depth limits for a stream, so that a distance keeps its focus from frame to frame."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from phasecast.scenes.depth.limit_tracking import LimitTracker
from phasecast.scenes.depth.normalisation import Depth, DepthSource, normalise_depth
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.prediction import DepthPrediction


class DepthStream:
    """A thread-safe normaliser that applies the first map's direction and limits to every map.

    A map with a different shape, dtype or options starts a new stream. So does one that arrives
    more than `idle_timeout_s` after the last, for frames that have no connection to group them.
    A network's predictions have no common scale, so their limits are tracked until a scene cut.
    """

    def __init__(self, idle_timeout_s: float = math.inf) -> None:
        self._idle_timeout_s = idle_timeout_s
        self._lock = threading.Lock()
        self._signature: object = None
        self._options = DepthOptions()
        self._deadline = math.inf
        self._tracker = LimitTracker()

    def read(
        self, source: DepthSource, postprocess: Callable[[Depth], Depth] = lambda depth: depth
    ) -> Depth:
        """Normalise `source`, then apply `postprocess`. If that raises, no limits are stored."""
        signature = source.values.shape, source.values.dtype, source.format, source.options
        with self._lock:
            now = time.monotonic()
            is_continued = signature == self._signature and now < self._deadline
            options = self._options if is_continued else source.options
            depth = normalise_depth(source.values, options, source.format)
            if source.label:
                depth = replace(depth, reading=f"{source.label}, {depth.reading}")
            depth = postprocess(depth)
            has_limits = depth.options.near is not None  # A flat map has none.
            self._options = depth.options if has_limits else source.options
            self._signature = signature
            self._deadline = now + self._idle_timeout_s
        return depth

    def stabilise(self, prediction: DepthPrediction) -> Depth:
        """Normalise a network's `prediction` so that it agrees with the previous one."""
        signature = prediction.convention, prediction.quantity, prediction.options
        with self._lock:
            if signature != self._signature:
                self._tracker = LimitTracker()
            self._signature = signature
            limits = self._tracker.track_limits(prediction)
        return Depth.from_prediction(prediction, limits)

    def apply_limits[T](self, depth: T) -> T | Depth:
        """Renormalise a Depth that retains its source; return anything else as is."""
        if not isinstance(depth, Depth) or depth.source is None:
            return depth
        if isinstance(depth.source, DepthPrediction):
            return self.stabilise(depth.source)
        return self.read(depth.source)
