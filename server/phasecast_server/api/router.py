"""The routers, in the order in which /docs lists them."""

from phasecast_server.api.routes import (
    calibrations,
    cameras,
    comparisons,
    console,
    datasets,
    displays,
    driver_stream,
    exports,
    frames,
    holograms,
    jobs,
    lenses,
    live_input,
    models,
    panels,
    previews,
    render_jobs,
    sequences,
    simulations,
    status,
    tokens,
)
from phasecast_server.api.routes.ghost import masks, reconstruction, simulation, stream

UNVERSIONED_ROUTERS = status.unversioned_router, console.public_router
REST_ROUTERS = (
    holograms.router,
    simulations.router,
    comparisons.router,
    displays.router,
    frames.router,
    previews.router,
    sequences.router,
    panels.router,
    models.router,
    exports.router,
    calibrations.router,
    cameras.router,
    datasets.router,
    jobs.router,
    render_jobs.router,
    reconstruction.router,
    masks.router,
    simulation.router,
    lenses.router,
    tokens.router,
    status.router,
    console.router,
)
WEBSOCKET_ROUTERS = driver_stream.router, live_input.router, stream.router
