"""The last node: validates the output, and marks the turn as clean."""

import time

from warlock_graph._graph.host import Host
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._runtime.run_state import unmerged_answer
from warlock_graph._state.encoding import decode, encode
from warlock_graph._state.records import FORMAT, SESSION, SessionRecord, Values, path_of
from warlock_graph.errors import SCHEMA_FAILED, caused_by
from warlock_graph.events import logger


def finish(host: Host, node: NodeContext) -> Steps[Values]:
    node.advance()
    try:
        data = node.run_state.data() if node.supervisor.output else None
    except Exception as error:
        raise caused_by(error, "The final state does not fit `output`", SCHEMA_FAILED) from error
    _warn_of_dropped_results(node)
    node.update(ended=time.time())
    writes = node.writes_since(node.run_state.state)
    if node.supervisor.session:
        writes[SESSION] = _session_record(node)
    yield from host.deliver(node, data, writes)
    return writes


def _session_record(node: NodeContext) -> SessionRecord:
    turn = node.run_state.turn
    return SessionRecord(
        format=FORMAT,
        turns=(turn["index"] or 0) + 1,
        state=encode(decode(turn["kept"]) | node.supervisor.state_schema.worth_storing(node.run_state.state)),
        signature=node.supervisor.signature,
        path=path_of(node.record),
        memo=node.values[SESSION]["memo"] if SESSION in node.values else None,
        output_only=[],
    )


def _warn_of_dropped_results(node: NodeContext) -> None:
    """Once for each intent whose result is not in the state or the reply, and has been read by nothing."""
    in_use = node.supervisor.results_in_use
    for name, outcome in (each for iteration in node.record["iterations"] for each in iteration["outcomes"].items()):
        if name in in_use or not (answer := unmerged_answer(outcome)):
            continue
        if not (isinstance(answer, str) and answer in (node.run_state.reply() or "")):
            in_use.add(name)
            fix = "stream_to=" if isinstance(answer, str) else "output=, or annotate its return,"
            logger.warning("The result of intent %r was dropped. Give it %s to put that in the state.", name, fix)
