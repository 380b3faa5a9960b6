"""The Phasecast API client and SLM driver. It does not depend on torch."""

from phasecast_client.api.client import Client
from phasecast_client.api.feed import Feed
from phasecast_client.api.responses import (
    Calibration,
    Comparison,
    Dataset,
    Display,
    Grant,
    Job,
    Method,
    Model,
    Node,
    SequenceState,
    Status,
)
from phasecast_client.api.stream import Stream
from phasecast_client.errors import ClientError, RefusedError, UnreachableError
from phasecast_client.protocol.messages import Frame

__all__ = [
    "Calibration",
    "Client",
    "ClientError",
    "Comparison",
    "Dataset",
    "Display",
    "Feed",
    "Frame",
    "Grant",
    "Job",
    "Method",
    "Model",
    "Node",
    "RefusedError",
    "SequenceState",
    "Status",
    "Stream",
    "UnreachableError",
]
