"""`openenv:package.module:Class`: an OpenEnv environment, plain or MCP, sync or async."""

import functools
import importlib.util
import os

from stepwire_service import Env
from stepwire_service.envs.hosted.base import import_from_here
from stepwire_service.envs.hosted.settings import read_target


@functools.cache
def host(target: str) -> type[Env]:
    """The class for `package.module:Class`, and any options. A function that makes one will do."""
    location, settings = read_target(target)
    if not importlib.util.find_spec("openenv"):
        raise ImportError("Hosting it needs the extra: pip install 'stepwire[openenv]'")
    # Importing OpenEnv imports Gradio, which would report that it was used.
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
    import_from_here()
    from stepwire_service.envs.hosted.openenv.discovery import hosted_class

    return hosted_class(location, settings)
