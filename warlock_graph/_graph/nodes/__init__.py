"""The nodes, in the order that a run meets them: intake, hooks, decide, intent, evaluate, finish."""
