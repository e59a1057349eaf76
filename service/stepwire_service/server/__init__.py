"""The front: gRPC servicers, access, admission and metrics."""
