"""The server's sockets, and the gRPC options that keep them sound under load."""

import os
import socket
import ssl
from pathlib import Path

import grpc

from stepwire_service.server.settings import ServerSettings, StartError, host_and_port

_PENDING_CALLS = 100_000


def options(settings: ServerSettings) -> list[tuple[str, int]]:
    return [
        # Otherwise a second server binds the same port in silence, and takes some connections.
        ("grpc.so_reuseport", 0),
        # Otherwise a burst of over 1,000 calls is shed as CANCELLED before we see it.
        ("grpc.server.max_pending_requests", _PENDING_CALLS),
        ("grpc.server.max_pending_requests_hard_limit", _PENDING_CALLS),
        ("grpc.server_max_unrequested_time_in_server", 300),
        ("grpc.max_receive_message_length", settings.shard.message_bytes),
        # The pool holds each reply to the limit, so that a large one fails alone.
        ("grpc.max_send_message_length", -1),
        # Clients may ping as often as each second, and we notice those that have vanished.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 500),
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_timeout_ms", 60_000),
    ]


def bind(server: grpc.aio.Server, settings: ServerSettings) -> int:
    """Bind the server's addresses, and return its TCP port."""
    address = host_and_port(settings.host, settings.port)
    try:
        # Tried first by hand, because gRPC says only that it failed, and not why.
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        socket.create_server((settings.host, settings.port), family=family).close()
        if settings.unix_socket:
            _refuse_if_in_use(settings.unix_socket)
            server.add_insecure_port(f"unix:{settings.unix_socket}")
        if settings.tls_cert and settings.tls_key:
            return server.add_secure_port(
                address, _credentials(settings.tls_cert, settings.tls_key)
            )
        return server.add_insecure_port(address)
    except (OSError, RuntimeError) as error:
        cause = os.strerror(number) if (number := getattr(error, "errno", 0) or 0) > 0 else error
        raise StartError(
            f"Cannot listen on {address}: {cause}. If another server has that port, stop it or "
            "choose another --port."
        ) from error


def _refuse_if_in_use(path: Path) -> None:
    # gRPC would unlink the socket of a running server and take its place.
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise StartError(f"Another server is listening on {path}.")


def _credentials(certificate: Path, key: Path) -> grpc.ServerCredentials:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise StartError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}"
        ) from error
    return grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
