"""The Ray actor that owns one server."""

import os
import sys
import threading
import time

from stepwire import StepwireError
from stepwire_service.local_server import LocalServer

_LOG_SECONDS = 0.2


class ServerActor:
    """The server is a process of its own, since Ray's worker has its own gRPC and its own signals.

    Each follows the other down, so Ray's restart of the actor is a restart of the server.
    """

    def __init__(self, shards: int, flags: list[str], token: str, store: str) -> None:
        self._settings = shards, flags, {"STEPWIRE_TOKEN": token, "STEPWIRE_STORE": store}
        self._server: LocalServer | None = None
        self._stopping = False

    def address(self) -> str:
        """Where the server listens. It is started here, so a start that fails is tried again."""
        if self._stopping:
            raise StepwireError("The server has stopped.")
        if self._server is None:
            import ray

            shards, flags, secrets = self._settings
            flags = ["--host", ray.util.get_node_ip_address(), *flags]
            self._server = LocalServer(shards=shards, flags=flags, variables=secrets)
            for chore in (self._exit_with, _pass_on_log):
                threading.Thread(target=chore, args=(self._server,), daemon=True).start()
        return self._server.address

    def stop(self) -> None:
        self._stopping = True
        if self._server:
            self._server.close()

    def _exit_with(self, server: LocalServer) -> None:
        server.wait()
        if not self._stopping:
            time.sleep(2 * _LOG_SECONDS)  # For its last lines to be passed on.
            os._exit(1)


def _pass_on_log(server: LocalServer) -> None:
    """Copy the server's log to the actor's, where Ray collects it."""
    with server.log_file.open(errors="replace") as log:
        while True:
            print(log.read(), end="", file=sys.stderr, flush=True)
            time.sleep(_LOG_SECONDS)
