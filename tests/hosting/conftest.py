from importlib.util import find_spec

# `make test-hosted-openenv` runs these.
collect_ignore = [] if find_spec("fastmcp") else ["openenv"]
