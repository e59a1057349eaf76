import os

# These need Ray, PostgreSQL and the network namespace that `make test-cluster` sets up.
collect_ignore_glob = [] if os.environ.get("TEST_CLUSTER") else ["test_*.py"]
