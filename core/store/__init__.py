"""A store and its releases. Nothing outside this package knows where in a store a thing is."""

from divshift.store.release import Draft, Release, StoredTable
from divshift.store.store import Store

__all__ = ["Draft", "Release", "Store", "StoredTable"]
