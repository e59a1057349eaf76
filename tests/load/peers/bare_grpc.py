"""The floor under one session's step: a gRPC stream that sends each message straight back."""

import asyncio
import statistics
import subprocess
import sys
import time

import grpc
import uvloop

_LIFETIME_SECONDS = 60


async def median_round_trip(seconds):
    with subprocess.Popen([sys.executable, "-m", __name__], stdout=subprocess.PIPE) as server:
        try:
            address = f"127.0.0.1:{int(server.stdout.readline())}"
            async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as line:
                stream, times = line.stream_stream("/bare/Echo")(), []
                ends_at = time.perf_counter() + seconds
                while (began := time.perf_counter()) < ends_at:
                    await stream.write(bytes(150))
                    await stream.read()
                    times.append(time.perf_counter() - began)
                return statistics.median(times)
        finally:
            server.kill()


async def _echo(_, context):
    while (message := await context.read()) is not grpc.aio.EOF:
        await context.write(message)


async def _serve():
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(_echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("bare", methods)])
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)
    await server.start()
    await asyncio.sleep(_LIFETIME_SECONDS)


if __name__ == "__main__":
    uvloop.run(_serve())
