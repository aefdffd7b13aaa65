"""The parts of `warlock_adapters.asgi`."""
