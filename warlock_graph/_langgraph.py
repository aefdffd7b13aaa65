"""Every use of something that LangGraph or LangChain does not document. `tests/test_langgraph.py` checks each."""

import asyncio
import copy
import dataclasses
import inspect
import itertools
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph

T = TypeVar("T")
Graph = CompiledStateGraph[Any, Any, Any, Any]

RUN_CONTEXT = "__warlock_run"
"""Under `configurable`, a key that starts with "__" reaches every node and no table."""
NOTHING_TO_SAVE = UntrackedValue(object).checkpoint()
"""What an empty channel gives as its checkpoint."""
INTERRUPT, RESUME = "__interrupt__", "__resume__"
"""The channels under which a task's questions and answers are saved."""
DELTAS = "counters_since_delta_snapshot"
"""In the metadata of a graph whose state is rebuilt from earlier checkpoints, which must therefore stay."""


def without_durability(config: RunnableConfig) -> RunnableConfig:
    """For code that may call a graph with no saver, which crashes if it inherits a durability of "sync"."""
    place = config["configurable"]
    return {**config, "configurable": {key: place[key] for key in place if key != "__pregel_durability"}}


def without_position(entries: Mapping[str, Any]) -> dict[str, Any]:
    """`configurable` or `metadata`, without what would make a run join the calling graph's thread and saver."""
    position = ("__", "checkpoint_", "langgraph_", "thread_id", "run_id")
    return {key: value for key, value in entries.items() if not str(key).startswith(position)}


def is_nested(config: RunnableConfig) -> bool:
    """Whether the node with this config belongs to a subgraph."""
    return "|" in config["configurable"].get("checkpoint_ns", "")


def forgets_between_calls(config: RunnableConfig) -> bool:
    """Whether that subgraph starts afresh each time. Under `checkpointer=True` its namespace has no task id."""
    return ":" in config["configurable"].get("checkpoint_ns", "").rpartition("|")[0]


def is_inside_tool(metadata: Mapping[str, Any]) -> bool:
    """Whether a call with this metadata is made by a nested agent's tool."""
    return metadata.get("langgraph_node") == "tools" and "|" in metadata.get("langgraph_checkpoint_ns", "")


def is_from_cache(usage_metadata: Mapping[str, Any]) -> bool:
    return usage_metadata.get("total_cost") == 0


def is_async_only(runnable: Runnable[Any, Any]) -> bool:
    return isinstance(runnable, RunnableLambda) and not hasattr(runnable, "func")


def input_keys(graph: Graph) -> list[str]:
    return list(graph.builder.schemas[graph.builder.input_schema])


def hide_private_channels(graph: Graph) -> None:
    """Limit `stream` and `get_state` to the state schema. They would show every channel that a node reads."""
    graph.stream_channels = list(graph.builder.schemas[graph.builder.state_schema])


def read_channels(config: RunnableConfig, names: list[str]) -> dict[str, Any]:
    """The state, for a node that a `Send` started. To carry it in each `Send` would store it once for every task."""
    values: dict[str, Any] = config["configurable"]["__pregel_read"](names, False)
    return values


def in_own_namespace(config: RunnableConfig, name: str) -> RunnableConfig:
    """For a graph that a node calls. LangGraph numbers such calls as they start, in an order that may not recur."""
    place = config["configurable"]
    scratchpad = dataclasses.replace(place["__pregel_scratchpad"], subgraph_counter=itertools.count().__next__)
    own = {"checkpoint_ns": f"{place['checkpoint_ns']}|{name}", "__pregel_scratchpad": scratchpad}
    return {**config, "configurable": place | own}


def with_saver(graph: Graph, saver: Any) -> Graph:
    """The same graph on another saver, at far less cost than compiling it again."""
    return graph.copy({"checkpointer": saver, "auto_validate": False})


def with_store(config: RunnableConfig, store: Any) -> RunnableConfig:
    """A nested graph is given its parent's store, even None, in place of its own."""
    place = config["configurable"]
    runtime = place["__pregel_runtime"].override(store=store)
    return {**config, "configurable": {**place, "__pregel_runtime": runtime}}


def runnables_of(graph: Graph) -> list[Any]:
    """What its nodes run. `get_graph()` would simulate the whole graph to say so."""
    return [node.runnable for node in graph.builder.nodes.values()]


def loop_start(agent: Graph) -> str:
    """The node of a `create_agent` graph that follows its tools."""
    return next((name for name in agent.nodes if name.endswith(".before_model")), "model")


def is_bound_to_a_loop(tool: Any) -> bool:
    """Whether this is a tool of an open MCP session, which only that session's event loop can run."""
    coroutine = getattr(tool, "coroutine", None)
    session = inspect.getclosurevars(coroutine).nonlocals.get("session") if inspect.isfunction(coroutine) else None
    return type(session).__module__.startswith("mcp.")


def given_answers(config: RunnableConfig) -> tuple[dict[str, Any], Any]:
    """What `Command(resume=...)` brought to a node: the answers by id, and an answer with no id, or None."""
    place = config["configurable"]
    return place.get("__pregel_resume_map") or {}, place["__pregel_scratchpad"].get_null_resume(False)


def with_answers(config: RunnableConfig, answers: dict[str, Any]) -> RunnableConfig:
    """For a nested graph that is to get these answers instead. An answer with no id is used up."""
    place = config["configurable"]
    place["__pregel_scratchpad"].get_null_resume(True)
    return {**config, "configurable": {**place, "__pregel_resume_map": answers}}


def own_checkpoint(config: RunnableConfig) -> tuple[Any, RunnableConfig]:
    """The saver of a node's graph, if it has one, and the address of the checkpoint that the node started from."""
    place = config["configurable"]
    namespace = place["checkpoint_ns"].rpartition("|")[0]
    address = {"checkpoint_ns": namespace, "checkpoint_id": place["checkpoint_map"].get(namespace)}
    return place.get("__pregel_checkpointer"), {"configurable": {"thread_id": place.get("thread_id"), **address}}


def is_invalid_resume(error: BaseException) -> bool:
    """Whether `interrupt(response_schema=...)` refused an answer. Older versions have no such function to import."""
    return getattr(error, "_langgraph_invalid_resume", False) is True


def without_empty_channels(checkpoint: Checkpoint) -> Checkpoint:
    """LangGraph keeps two versions for every node that ever ran, which is most of a checkpoint and triggers nothing."""
    versions, seen = checkpoint["channel_versions"], checkpoint["versions_seen"]
    held = {name: versions[name] for name in checkpoint["channel_values"]}
    # `update_state` finds the node that ran last by its version.
    last = max((version for node in seen if node != INTERRUPT for version in seen[node].values()), default=None)
    seen = {node: each for node, each in seen.items() if node != INTERRUPT and last in each.values()}
    return {**checkpoint, "channel_versions": held, "versions_seen": seen}


class NodeWithSubgraphs(RunnableLambda[Any, Any]):
    """LangGraph finds a node's subgraphs, for drawings and `get_state`, in the `deps` of a RunnableLambda."""

    subgraphs: list[Runnable[Any, Any]]

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return self.subgraphs


class StreamingHandler(BaseCallbackHandler):
    """A handler with these two methods makes `invoke` stream. Calling `stream` instead would bypass a model's cache."""

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output


class PrunableSaver(InMemorySaver):
    """Drops single checkpoints, from the saver's own dicts. Reads leave no trace of threads that they do not find."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.Lock()

    def namespaces(self, thread: str) -> dict[str, list[str]]:
        """The ids of a thread's checkpoints, oldest first, by namespace."""
        return {namespace: sorted(saved) for namespace, saved in self.storage.get(thread, {}).items()}

    def metadata(self, thread: str, namespace: str, checkpoint_id: str) -> Any:
        return self.serde.loads_typed(self.storage[thread][namespace][checkpoint_id][1])

    def drop(self, thread: str, namespace: str, gone: list[str], neighbours: list[str]) -> None:
        """Remove checkpoints, with their writes, and the values that none of their `neighbours` shares."""
        checkpoints = self.storage[thread][namespace]

        def blobs(ids: list[str]) -> set[tuple[str, Any]]:
            loaded = (self.serde.loads_typed(checkpoints[each][0]) for each in ids if each in checkpoints)
            return {version for each in loaded for version in each["channel_versions"].items()}

        for channel, version in blobs(gone) - blobs([each for each in neighbours if each not in gone]):
            self.blobs.pop((thread, namespace, channel, version), None)
        for each in gone:
            del checkpoints[each]
            self.writes.pop((thread, namespace, each), None)
        if not checkpoints:
            del self.storage[thread][namespace]
        if not self.storage[thread]:
            del self.storage[thread]

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self.lock:
            return super().get_tuple(config) if config["configurable"]["thread_id"] in self.storage else None

    def list(self, config: RunnableConfig | None, **criteria: Any) -> Iterator[CheckpointTuple]:
        with self.lock:
            known = config is None or config["configurable"]["thread_id"] in self.storage
            return iter([*super().list(config, **criteria)] if known else [])


def postgres_saver_on(unconnected: T, connection: Any, serde: Any, *, in_pipeline: bool) -> T:
    """A Postgres saver for one operation: a shared one's lock would make sessions queue. Copying is the cheap way.

    A saver ends each write by syncing its pipeline. Given one that does nothing, a transaction is one round trip.
    """
    saver: Any = copy.copy(unconnected)
    is_async = isinstance(saver.lock, asyncio.Lock)
    pipe = SimpleNamespace(sync=partial(asyncio.sleep, 0) if is_async else lambda: None) if in_pipeline else None
    saver.conn, saver.pipe, saver.serde = connection, pipe, serde
    saver.lock = asyncio.Lock() if is_async else threading.Lock()
    return saver  # type: ignore[no-any-return]


def allow_set_up_in_transaction(postgres_saver: Any) -> None:
    postgres_saver.MIGRATIONS = [each.replace(" CONCURRENTLY", "") for each in postgres_saver.MIGRATIONS]
