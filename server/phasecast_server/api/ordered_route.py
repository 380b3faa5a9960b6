"""Numbering an HTTP request when its headers arrive, before its body is uploaded."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from phasecast_server.engine.request_order import RequestOrder, Ticket


class OrderedRoute(APIRoute):
    """The `route_class` of a router that uses TicketDep. Dependencies run only after the upload."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wrap the handler so that each request gets its ticket before its body is read."""
        handler = super().get_route_handler()

        async def handle_in_order(request: Request) -> Response:
            request.state.ticket = Ticket()
            return await handler(request)

        return handle_in_order


async def _get_ticket(request: Request) -> Ticket:
    return request.state.ticket


TicketDep = Annotated[Ticket, Depends(_get_ticket)]


@contextmanager
def abandon_on_disconnect(request: Request, order: RequestOrder) -> Iterator[None]:
    """Notify `order` if the client disconnects within this context.

    The request body must already have been read.
    """

    async def watch_connection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        order.abandon_request(request.state.ticket)

    watcher = asyncio.create_task(watch_connection())
    try:
        yield
    finally:
        watcher.cancel()
