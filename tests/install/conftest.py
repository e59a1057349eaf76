import os

# These download packages, so only `make test-install` runs them.
collect_ignore_glob = [] if os.environ.get("TEST_INSTALL") else ["test_*.py"]
