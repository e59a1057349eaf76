"""The routes, as the application itself lists them, so that a new one cannot be forgotten."""

import functools
import re

from fastapi.routing import iter_route_contexts

from stepwire_service.web import WebSettings
from stepwire_service.web.app import create_app


@functools.cache
def _routes():
    app = create_app(WebSettings(), "unused:1")
    return list(iter_route_contexts(app.routes))


def every_route(name):
    """Each route's method and path, with `name` in every slot of the path."""
    for route in _routes():
        if not getattr(route, "methods", None):
            yield "GET", f"{route.path}/site.css"
            continue
        for method in sorted(route.methods - {"HEAD"}):
            yield method, re.sub(r"\{.*?\}", name, route.path)
