"""Durable sessions: who may run a turn, and what is saved when."""
