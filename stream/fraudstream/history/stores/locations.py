"""Selects the backend of `--history-store`."""

from pathlib import Path

from fraudstream.history.stores.memory import MemoryStore
from fraudstream.history.stores.protocol import Store


def open_store(location: str, create: bool) -> Store | None:
    """None if `location` is a directory without a store, and `create` is false."""
    if location == MemoryStore.name:
        return MemoryStore()
    if "://" in location:
        from fraudstream.history.stores.server import ServerStore

        return ServerStore(location)
    from fraudstream.history.stores.embedded import DATA_FILE, open_embedded_store

    is_present = Path(location, DATA_FILE).exists()
    return open_embedded_store(Path(location)) if is_present or create else None
