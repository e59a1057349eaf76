"""The store, and everything that is kept in it.

The front imports only `recorder`, `keeper_link` and `entries`. The rest runs in the keeper, a
process of its own, so that no decoding, compression or SQL competes with the step path.
"""
