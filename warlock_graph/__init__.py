"""Declare a supervisor, get a LangGraph graph."""

from langgraph.graph import END

from warlock_graph.context import Context
from warlock_graph.errors import ConfigError, MaxIterationsError, WarlockError
from warlock_graph.events import Event
from warlock_graph.orchestrator import Orchestrator
from warlock_graph.results import Compaction, Report, Result, TurnResult
from warlock_graph.routing.semantic import SemanticClassifier
from warlock_graph.spec.answers import Classification, Verdict
from warlock_graph.spec.declarations import Agent, Classifier, HistoryWindow, Intent, Router, Summarize
from warlock_graph.spec.system_prompt import SystemPrompt
from warlock_graph.supervisor import Supervisor
from warlock_graph.usage import Usage

__all__ = [
    "END",
    "Agent",
    "Classification",
    "Classifier",
    "Compaction",
    "ConfigError",
    "Context",
    "Event",
    "HistoryWindow",
    "Intent",
    "MaxIterationsError",
    "Orchestrator",
    "Report",
    "Result",
    "Router",
    "SemanticClassifier",
    "Summarize",
    "Supervisor",
    "SystemPrompt",
    "TurnResult",
    "Usage",
    "Verdict",
    "WarlockError",
]
