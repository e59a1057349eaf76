"""Everything that the operator decides about the web process."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwire import StepwireError

_ORIGIN = re.compile(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
_HOST_NAME = re.compile(r"[a-z0-9._-]+")


class WebError(StepwireError):
    """The web process cannot start as it is set up."""


@dataclass(frozen=True, slots=True)
class WebSettings:
    """The flags of `stepwire serve` that the web process reads, which docs/web.md explains."""

    host: str = "127.0.0.1"
    port: int = 50051
    http_port: int = 8000
    http_hosts: Sequence[str] = ()
    cors_origins: Sequence[str] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    baseline_url: str | None = field(default=None, repr=False)
    baseline_model: str | None = None
    baseline_key: str | None = field(default=None, repr=False)
    baselines_per_hour: int = 2
    idle_seconds: float = 1800.0
    log_level: str = "info"
    log_format: str = "text"

    def __post_init__(self) -> None:
        for origin in self.cors_origins:
            if not _ORIGIN.fullmatch(origin):
                raise WebError(
                    f"--cors-origin {origin!r} is not an origin. Write it in lower case with no "
                    "path, such as https://lab.example:8443."
                )
        for name in self.http_hosts:
            if not _HOST_NAME.fullmatch(name):
                raise WebError(
                    f"--http-host {name!r} is not a host name. Write it in lower case with no "
                    "scheme or port, such as lab.example."
                )
        if bool(self.baseline_url) != bool(self.baseline_model):
            raise WebError("A baseline model needs both --baseline-url and --baseline-model.")
        if self.baseline_url and not self.baseline_url.startswith(("http://", "https://")):
            raise WebError("--baseline-url must start with http:// or https://.")
