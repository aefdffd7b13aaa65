"""The LangGraph graph: its channels, nodes and edges. Start at `build.py`."""
