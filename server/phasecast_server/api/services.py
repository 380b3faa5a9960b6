"""The long-lived objects of one application, which its routes share."""

from dataclasses import dataclass

from starlette.applications import Starlette

from phasecast_server.auth.sessions import SessionStore
from phasecast_server.auth.tokens import TokenRepository
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.engine.scheduler import RenderEngine
from phasecast_server.ghost_service import GhostService
from phasecast_server.jobs.supervisor import JobSupervisor
from phasecast_server.observability.metrics import Metrics
from phasecast_server.settings import Settings
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.lenses import LensRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store


@dataclass(kw_only=True, eq=False)
class Services:
    """The service container that route dependencies read from."""

    settings: Settings
    store: Store
    metrics: Metrics
    models: ModelRepository
    datasets: DatasetRepository
    lenses: LensRepository
    engine: RenderEngine
    displays: DisplayManager
    job_supervisor: JobSupervisor
    ghost_service: GhostService
    tokens: TokenRepository
    sessions: SessionStore
    is_warm: bool = False  # True once the devices and the stored displays have been warmed up


def get_services(app: Starlette) -> Services:
    """Return the services that `create_app` attached to `app`."""
    return app.state.services
