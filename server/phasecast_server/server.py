"""Server startup and shutdown: the listening socket, uvicorn and the data directory lock."""

import logging
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import uvicorn
from filelock import BaseFileLock

from phasecast.errors import PhasecastError
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import configure_malloc
from phasecast_client.api.connection import format_sign_in_link, normalise_server_url
from phasecast_client.api.discovery import publish_local_server
from phasecast_client.errors import ClientError
from phasecast_client.protocol.messages import MAX_MESSAGE_BYTES
from phasecast_server.api.connection_limits import BoundedProtocol, Listener
from phasecast_server.api.services import Services, get_services
from phasecast_server.app import create_app
from phasecast_server.auth.tokens import TokenRepository, hash_token
from phasecast_server.settings import Settings, is_loopback
from phasecast_server.storage.repositories.nodes import Lease, Node, get_node_name
from phasecast_server.storage.store import Store
from phasecast_server.storage.temporary_directories import delete_abandoned_scratch

_WILDCARD_HOSTS = ("", "0.0.0.0", "::")
log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    """A uvicorn server that closes `shutdown_stack` before it releases its port."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.shutdown_stack = ExitStack()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.shutdown_stack.close()
        await super().shutdown(sockets)


@dataclass(frozen=True)
class ServerProcess:
    """A server that has bound its port, and serves requests once `run` is called."""

    server: _Server
    listener: socket.socket
    url: str
    devices: list[Device]
    token: str | None
    store: Store
    data_lock: BaseFileLock  # exclusive, because each server caches its displays in memory
    lease: Lease | None
    settings: Settings
    services: Services

    @classmethod
    def open(cls, settings: Settings) -> ServerProcess:
        """Lock the data directory, open the store, bind the port and create the application."""
        configure_malloc()
        devices = Device.parse_list(settings.device)
        data_lock = settings.lock_data_directory()
        settings.validate_tls_files()
        store = Store.from_settings(settings)
        with store.reclaim_space():
            delete_abandoned_scratch(settings.data)
            token = settings.resolve_token()
        if token is None and TokenRepository(store, None).list_grants():
            raise PhasecastError(
                f"{store.name} has tokens with roles, which --no-token would bypass. Start without "
                "that option, or revoke them first."
            )
        listener = Listener(settings.host, settings.port)
        port = listener.getsockname()[1]
        lease = None
        if store.is_shared:
            name = get_node_name(settings.data, "server")
            device_names = ", ".join(map(str, devices))
            node = Node(name, "server", device_names, _get_advertised_url(settings, port))
            lease = Lease(store, node, settings.lease_s)
        app = create_app(settings, store, devices, token, port, lease)
        config = uvicorn.Config(
            app,
            http=partial(BoundedProtocol, listener),  # type: ignore[arg-type]
            loop="asyncio",  # uvloop would bypass Listener.accept.
            log_config=None,
            access_log=False,
            server_header=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            ws_per_message_deflate=False,
            ws_max_size=MAX_MESSAGE_BYTES,
            # Drivers in LabVIEW or C read the socket only between frames, and may not answer pings.
            ws_ping_timeout=None,
            timeout_graceful_shutdown=2,
        )
        return cls(
            server=_Server(config),
            listener=listener,
            url=_format_url(settings, settings.host, port),
            devices=devices,
            token=token,
            store=store,
            data_lock=data_lock,
            lease=lease,
            settings=settings,
            services=get_services(app),
        )

    def publish_token(self) -> None:
        """Publish a token for this user's local clients, if the server listens on loopback."""
        host, port = self._get_local_address()
        if self.token is None or not is_loopback(host):
            return
        scheme = self.url.partition(":")[0]
        record = publish_local_server(
            scheme, host, port, self.services.tokens.create_process_token()
        )
        try:
            self.server.shutdown_stack.enter_context(record)
        except (OSError, RuntimeError) as error:
            log.warning("Local clients need PHASECAST_TOKEN: cannot publish the token: %s", error)

    def create_console_link(self) -> str:
        """Return the console's URL, with a sign-in code if the server has a token."""
        is_wildcard = self.settings.host in _WILDCARD_HOSTS
        url = _format_url(self.settings, *self._get_local_address()) if is_wildcard else self.url
        if self.token is None:
            return url
        return format_sign_in_link(
            url, self.services.sessions.create_sign_in_code(hash_token(self.token))
        )

    def _get_local_address(self) -> tuple[str, int]:
        """Return the listener's IP address, with loopback in place of a wildcard, and its port."""
        host, port, *_ = self.listener.getsockname()
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port

    def run(self) -> None:
        """Serve until stopped, and then release the lease and the data directory lock."""
        try:
            self.server.run([self.listener])
        finally:
            self.server.shutdown_stack.close()
            if self.lease:
                self.lease.close()
            self.data_lock.release()
        log.info("Stopped.")

    def stop(self) -> None:
        """Request a graceful shutdown, without waiting for it."""
        self.server.should_exit = True


def _format_url(settings: Settings, host: str, port: int) -> str:
    scheme = "https" if settings.tls_cert else "http"
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}"


def _get_advertised_url(settings: Settings, port: int) -> str:
    """Return the URL that the store's other servers report for this server's displays."""
    host = socket.gethostname() if settings.host in _WILDCARD_HOSTS else settings.host
    try:
        return normalise_server_url(settings.advertise or _format_url(settings, host, port))
    except ClientError as error:
        raise PhasecastError(f"PHASECAST_ADVERTISE: {error}") from error
