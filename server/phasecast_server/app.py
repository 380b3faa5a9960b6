"""The FastAPI application factory: services, routers, middleware and lifespan."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.concurrency import contextmanager_in_threadpool
from fastapi.security import HTTPBearer

from phasecast.methods.registry import DEFAULT_METHOD
from phasecast.optics.bench import Bench
from phasecast.runtime.device import Device
from phasecast_server.api.dependencies import ErrorResponse
from phasecast_server.api.error_handlers import register_error_handlers
from phasecast_server.api.middleware.access_log import AccessLogMiddleware
from phasecast_server.api.middleware.authentication import AuthenticationMiddleware
from phasecast_server.api.middleware.limits import (
    BodyLimitMiddleware,
    ConcurrencyLimitMiddleware,
    OutOfMemoryMiddleware,
)
from phasecast_server.api.middleware.shutdown import ShutdownMiddleware
from phasecast_server.api.middleware.upload_spool import FrameSpoolingMiddleware
from phasecast_server.api.router import REST_ROUTERS, UNVERSIONED_ROUTERS, WEBSOCKET_ROUTERS
from phasecast_server.api.routes import api_docs
from phasecast_server.api.services import Services, get_services
from phasecast_server.auth.sessions import SessionStore
from phasecast_server.auth.tokens import TokenRepository
from phasecast_server.diagnostics.state_collector import StateCollector
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.engine.scheduler import RenderEngine
from phasecast_server.errors import StoreError
from phasecast_server.ghost_service import GhostService
from phasecast_server.jobs.supervisor import JobSupervisor
from phasecast_server.observability.metrics import Metrics
from phasecast_server.render_config import RenderConfig
from phasecast_server.settings import Settings
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.lenses import LensRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.repositories.nodes import Lease
from phasecast_server.storage.store import Store

_WARM_UP_CONFIG = RenderConfig(Bench(128, 96, 8.0, (520.0,), 0.0, iris=0.7), DEFAULT_METHOD)
_SPACE_FREEING_REQUEST = re.compile(
    r"DELETE /v1/(?!session$|displays/[^/]+/sequence$).*|POST .*/cancel"
)
log = logging.getLogger(__name__)


def create_app(
    settings: Settings,
    store: Store,
    devices: Sequence[Device],
    token: str | None,
    port: int,
    lease: Lease | None,
) -> FastAPI:
    """Create the application and its services.

    `token` is the server's admin token, or None to serve without authentication. `port` names the
    session cookie. `lease` is this server's lease in a shared store, and otherwise None.
    """
    app = FastAPI(
        title="Phasecast",
        summary="POST an image, and its hologram is sent to the SLM.",
        version=version("phasecast"),
        docs=api_docs.router,
        lifespan=_manage_lifespan,
        # Auto-configuration would export telemetry to an endpoint named in the environment.
        telemetry={"auto_configure": False},
    )
    app.mount(api_docs.ASSET_PATH, api_docs.create_asset_app(), name="static-offline-docs")
    services = _create_services(settings, store, devices, token, port, lease)
    app.state.services = services
    with suppress(StoreError):
        services.job_supervisor.repository.delete_orphans()
        services.datasets.delete_orphans()
    for router in UNVERSIONED_ROUTERS:
        app.include_router(router)
    for router in REST_ROUTERS:
        app.include_router(
            router,
            prefix="/v1",
            # AuthenticationMiddleware checks the token. HTTPBearer only adds Authorize to /docs.
            dependencies=[
                Depends(HTTPBearer(auto_error=False)),
                Depends(_reclaim_space, scope="function"),
            ],
            responses={"4XX": {"model": ErrorResponse, "description": "A one-line error message."}},
        )
    for router in WEBSOCKET_ROUTERS:
        app.include_router(router, prefix="/v1")
    register_error_handlers(app)
    # The last middleware added is the outermost, and handles a request first.
    app.add_middleware(FrameSpoolingMiddleware)
    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(ShutdownMiddleware)
    app.add_middleware(ConcurrencyLimitMiddleware)
    app.add_middleware(AuthenticationMiddleware, tokens=services.tokens, sessions=services.sessions)
    app.add_middleware(OutOfMemoryMiddleware)
    app.add_middleware(AccessLogMiddleware, metrics=services.metrics)
    return app


def _create_services(
    settings: Settings,
    store: Store,
    devices: Sequence[Device],
    token: str | None,
    port: int,
    lease: Lease | None,
) -> Services:
    metrics = Metrics()
    models = ModelRepository(store, settings.model_timeout_s)
    engine = RenderEngine(
        devices, models, CalibrationRepository(store), metrics, settings.work_timeout_s
    )
    displays = DisplayManager(store, models, engine, lease)
    services = Services(
        settings=settings,
        store=store,
        metrics=metrics,
        models=models,
        engine=engine,
        displays=displays,
        datasets=DatasetRepository(store),
        job_supervisor=JobSupervisor(store, displays, settings),
        lenses=LensRepository(store),
        ghost_service=GhostService(models, str(engine.device.torch)),
        tokens=TokenRepository(store, token),
        sessions=SessionStore(port),
    )
    metrics.registry.register(StateCollector(store, engine, displays))
    return services


async def _reclaim_space(request: Request) -> AsyncIterator[None]:
    """Run a request that deletes stored data, or cancels a job, inside `Store.reclaim_space`."""
    operation = f"{request.method} {request.scope['path']}"
    if _SPACE_FREEING_REQUEST.fullmatch(operation):
        async with contextmanager_in_threadpool(get_services(request.app).store.reclaim_space()):
            yield
    else:
        yield


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    services = get_services(app)
    # Every thread of the small default pool could block on the database, while sequence playback
    # needs a thread for each frame.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64, "waiting"))
    coroutines = (
        _warm_up_services(services),
        services.job_supervisor.run(),
        services.displays.watch_lease(),
    )
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    services.engine.close()


async def _warm_up_services(services: Services) -> None:
    """Warm up the devices and the stored displays, and then mark the server as ready.

    A device that cannot render leaves the server unready. A display that cannot render does not.
    """
    try:
        await services.engine.warm_up(_WARM_UP_CONFIG)
        await services.displays.warm_up()
    except Exception:
        log.exception("Warm-up failed: a device cannot render. Run `phasecast doctor`.")
    else:
        services.is_warm = True
        log.info("Ready.")
