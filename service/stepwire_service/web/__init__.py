"""The web view and the JSON routes: a process of its own, and a client like any other.

Importing this package loads nothing from the `web` extra.
"""

from stepwire_service.web.launcher import launch
from stepwire_service.web.settings import WebError, WebSettings

__all__ = ["WebError", "WebSettings", "launch"]
