"""Calls to models and agents: prompts, history, answers and streaming."""
