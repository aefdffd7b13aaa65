"""Declare a supervisor, get a LangGraph graph."""

from langgraph.graph import END

from warlock_graph.context import Context
from warlock_graph.declarations import Agent, Classifier, HistoryWindow, Intent, Router, Summarize, SystemPrompt
from warlock_graph.errors import ConfigError, MaxIterationsError, WarlockError
from warlock_graph.events import Event
from warlock_graph.orchestrator import Orchestrator
from warlock_graph.results import (
    Classification,
    Compaction,
    Decision,
    IntentResult,
    Question,
    Report,
    Result,
    Snapshot,
    TurnResult,
    Verdict,
)
from warlock_graph.routing.checks import Finding
from warlock_graph.routing.scores import Confusion, RungScore, Score, ScoredCase
from warlock_graph.routing.semantic import SemanticClassifier
from warlock_graph.supervisor import Supervisor
from warlock_graph.usage import TokenCount, Usage

__all__ = [
    "END",
    "Agent",
    "Classification",
    "Classifier",
    "Compaction",
    "ConfigError",
    "Confusion",
    "Context",
    "Decision",
    "Event",
    "Finding",
    "HistoryWindow",
    "Intent",
    "IntentResult",
    "MaxIterationsError",
    "Orchestrator",
    "Question",
    "Report",
    "Result",
    "Router",
    "RungScore",
    "Score",
    "ScoredCase",
    "SemanticClassifier",
    "Snapshot",
    "Summarize",
    "Supervisor",
    "SystemPrompt",
    "TokenCount",
    "TurnResult",
    "Usage",
    "Verdict",
    "WarlockError",
]
