"""Declare a supervisor, get a LangGraph graph."""
