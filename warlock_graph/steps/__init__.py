"""The work inside nodes: model calls, prompts, units and decisions."""
