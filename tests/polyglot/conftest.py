import os

# These need the programs that `make test-polyglot` builds.
collect_ignore_glob = [] if os.environ.get("TEST_POLYGLOT") else ["test_*.py"]
