"""Who is calling, and how fast they may."""

import hashlib
import time
from collections import OrderedDict
from typing import Any

import grpc

from stepwire import ForbiddenError, OverloadedError, UnauthenticatedError
from stepwire_service.pool.session import Caller
from stepwire_service.server.settings import ServerSettings, StartError

Context = grpc.aio.ServicerContext[Any, Any]

_ANYONE = Caller("anonymous", operator=True)
_OPERATOR = Caller("operator", operator=True)
_ALLOWANCES_KEPT = 10_000


class Allowance:
    """One caller's calls a second: a token bucket that holds a second's worth."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._calls = self._most = max(rate, 1.0)
        self._counted_at = time.monotonic()

    def spend(self) -> None:
        now = time.monotonic()
        self._calls = min(self._most, self._calls + (now - self._counted_at) * self._rate)
        self._counted_at = now
        if self._calls < 1:
            raise OverloadedError(
                f"This caller is over the rate limit of {self._rate:g} calls a second.",
                max((1 - self._calls) / self._rate, 0.001),
            )
        self._calls -= 1


class Access:
    """Turns bearer tokens into callers. A server with no tokens lets anyone do anything."""

    def __init__(self, settings: ServerSettings) -> None:
        named = [(Caller(name), token) for name, token in settings.player_tokens.items()]
        if settings.token:
            named.append((_OPERATOR, settings.token))
        # Looked up by hash, so that the time a lookup takes says nothing about a token.
        self._callers = {_fingerprint(token): caller for caller, token in named}
        if len(self._callers) < len(named):
            raise StartError("Two tokens are the same. Give each caller its own.")
        if not all(
            token.isascii() and token.isprintable() and " " not in token for _, token in named
        ):
            raise StartError("A token may hold only printable ASCII, with no spaces.")
        if _OPERATOR.name in settings.player_tokens:
            raise StartError(f"A player may not be named {_OPERATOR.name!r}.")
        self._rate = settings.rate_limit
        self._allowances: OrderedDict[str, Allowance] = OrderedDict()

    def identify(self, context: Context) -> Caller:
        if not self._callers:
            return _ANYONE
        token = bearer_token(context)
        if token is None:
            raise UnauthenticatedError(
                "This server needs a token, sent as the metadata 'authorization: Bearer <token>'."
            )
        caller = self._callers.get(_fingerprint(token))
        if caller is None:
            raise UnauthenticatedError("This server does not know that token.")
        return caller

    def require_operator(self, context: Context) -> Caller:
        caller = self.identify(context)
        if not caller.operator:
            raise ForbiddenError("This needs the operator's token.")
        return caller

    def allowance(self, caller: Caller, context: Context) -> Allowance | None:
        """The bucket of a token, or with no tokens, of a host. None if rates are not limited."""
        if not self._rate:
            return None
        key = context.peer().rpartition(":")[0] if caller is _ANYONE else caller.name
        allowance = self._allowances.pop(key, None) or Allowance(self._rate)
        self._allowances[key] = allowance
        if len(self._allowances) > _ALLOWANCES_KEPT:
            self._allowances.popitem(last=False)
        return allowance


def bearer_token(context: Context) -> str | None:
    metadata: Any = context.invocation_metadata() or ()
    for key, value in metadata:
        if key == "authorization":
            scheme, _, token = str(value).partition(" ")
            if scheme.lower() == "bearer":
                return token.strip()
    return None


def _fingerprint(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
