"""Checkpointers and embeddings for warlock_graph. Import each from its own module."""
