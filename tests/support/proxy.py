"""A loopback TCP relay whose connections can be cut or silenced."""

import asyncio
import contextlib


class Proxy:
    def __init__(self, port):
        self._port = port
        self._writers = set()
        self._silenced = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()

    def cut(self):
        """Reset every connection. New ones are still taken."""
        for writer in list(self._writers):
            writer.transport.abort()

    def silence(self):
        """Keep the present connections open, and lose all that is sent on them."""
        self._silenced |= self._writers

    async def _relay(self, client_reader, client_writer):
        try:
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._port)
        except OSError:
            client_writer.transport.abort()
            return
        # Python 3.11 logs a handler that is cancelled with its loop.
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._pipe(client_reader, server_writer), self._pipe(server_reader, client_writer)
            )

    async def _pipe(self, reader, writer):
        self._writers.add(writer)
        with contextlib.suppress(OSError, RuntimeError):
            while data := await reader.read(1 << 16):
                if writer not in self._silenced:
                    writer.write(data)
                    await writer.drain()
        self._writers.discard(writer)
        writer.transport.abort()
