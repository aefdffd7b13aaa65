"""Routing for less: the semantic classifier, scores and checks."""
