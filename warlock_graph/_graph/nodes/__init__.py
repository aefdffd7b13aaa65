"""The nodes, in the order that a run meets them: intake, decide, intent, evaluate, finish."""
