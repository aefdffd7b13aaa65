"""An intent's node. It records a failure rather than raise it, so that its siblings finish."""

import time
from collections.abc import Sequence

from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.runtime import get_runtime
from langgraph.types import RetryPolicy

from warlock_graph._config.config import IntentConfig
from warlock_graph._graph.slices import merge_answer
from warlock_graph._models.agents import Answer
from warlock_graph._models.chat_model import Unusable
from warlock_graph._models.intent_runners import runner_for
from warlock_graph._models.streaming import TokenForwarder
from warlock_graph._runtime.deadline import Deadline, Expired
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.node_context import CallbackFailed, NodeContext
from warlock_graph._state.encoding import decode, encode, plain
from warlock_graph._state.records import CAUSES, OUTCOMES, OutcomeRecord, Values, failure_of
from warlock_graph.context import Context, Dispatch
from warlock_graph.errors import INTENT_FAILED, SCHEMA_FAILED, WarlockError, caused_by
from warlock_graph.events import STREAMING


class TryAgain(Exception):
    """Asks LangGraph for a retry. LangGraph logs what it retries, so this carries none of the failure's text."""


class IntentTimeout(TimeoutError):
    """An attempt outlasted its intent's `timeout`."""


class IntentNode:
    def __init__(self, intent: IntentConfig) -> None:
        self.intent = intent
        self.runner = runner_for(intent)

    @property
    def retry_policy(self) -> RetryPolicy | None:
        policy = self.intent.declared.retry
        return policy and policy._replace(retry_on=TryAgain)

    def __call__(self, node: NodeContext) -> Steps[Values]:
        name, started = self.intent.name, time.monotonic()
        where = {"intent": name, "iteration": node.iterations}
        outcome, ctx = _blank_outcome(node), node.context(dispatch=Dispatch(name))
        node.emit("supervisor.intent.starting", **where)
        try:
            writes = yield from self._attempt(node, ctx, outcome)
            node.emit("supervisor.intent.completed", **where, output=decode(outcome["output"]))
        except WarlockError as error:
            cause = error.__cause__ or error
            if self._is_retried(cause):
                raise TryAgain from None
            outcome["error"] = failure_of(error)
            writes = {CAUSES: {(node.iterations, name): cause}}
            node.emit("supervisor.intent.failed", **where, code=error.code, message=str(error))
        outcome["seconds"], outcome["usage"] = time.monotonic() - started, node.run.meter.counts
        return {**writes, OUTCOMES: {name: outcome}}

    def _attempt(self, node: NodeContext, ctx: Context, outcome: OutcomeRecord) -> Steps[Values]:
        name, forwarder = self.intent.name, self._forwarder(node)
        try:
            answer = yield from self._run_unit(node, ctx, forwarder)
            try:
                outcome["artifacts"] = encode(plain({**ctx.artifacts, **answer.artifacts}, lenient=True))
                writes = merge_answer(node, self.runner, answer, outcome)
            except Exception as error:
                raise caused_by(error, f"The result of intent {name!r} is not valid", SCHEMA_FAILED) from error
            if forwarder is not None and outcome["output"] is not None:
                outcome["message_id"] = forwarder.finish(decode(outcome["output"]))
            return writes
        finally:
            if forwarder is not None:
                forwarder.close()

    def _run_unit(self, node: NodeContext, ctx: Context, forwarder: TokenForwarder | None) -> Steps[Answer]:
        name = self.intent.name
        config = merge_configs(node.config, {"callbacks": [forwarder]}) if forwarder else node.config
        config = self.runner.prepare(node, config)
        var_child_runnable_config.set(config)
        try:
            with node.run.charging(name):
                steps = self.runner.run(node, ctx, node.named(name, config))
                timeout = self.intent.declared.timeout
                return (yield from steps if timeout is None else Deadline(timeout).limit(steps))
        except ParentCommand as command:
            message = f"Intent {name!r} sent a Command to its parent graph, as handoff tools do. Use `next` or `route`."
            raise WarlockError(message, INTENT_FAILED) from command
        except (GraphBubbleUp, CallbackFailed):
            raise
        except Expired as expired:
            raise WarlockError(f"Intent {name!r} {expired}.", INTENT_FAILED) from IntentTimeout(str(expired))
        except Unusable as error:
            raise WarlockError(f"The result of intent {name!r} is not valid: {error}", SCHEMA_FAILED) from error
        except Exception as error:
            raise caused_by(error, f"Intent {name!r} failed", INTENT_FAILED) from error

    def _forwarder(self, node: NodeContext) -> TokenForwarder | None:
        if self.intent.declared.stream_to is None or not node.run.events.wants(STREAMING):
            return None
        where = {"intent": self.intent.name, "iteration": node.iterations}
        return TokenForwarder(lambda delta: node.emit(STREAMING, delta=delta, **where))

    def _is_retried(self, error: BaseException) -> bool:
        policy = self.intent.declared.retry
        if policy is None or not isinstance(error, Exception):
            return False
        attempt = get_runtime().execution_info
        if attempt is None or attempt.node_attempt >= policy.max_attempts:
            return False
        if isinstance(policy.retry_on, type | Sequence):
            return isinstance(error, policy.retry_on if isinstance(policy.retry_on, type) else tuple(policy.retry_on))
        # LangGraph's default turns down every TimeoutError, but a timeout beside a retry is there to be retried.
        is_default = policy.retry_on is RetryPolicy().retry_on
        return (is_default and isinstance(error, IntentTimeout)) or policy.retry_on(error)


def _blank_outcome(node: NodeContext) -> OutcomeRecord:
    return OutcomeRecord(
        output=None, merged=None, text=None, shared={}, artifacts={}, error=None, message_id=None, seconds=0.0,
        usage={}, version=node.supervisor.version,
    )  # fmt: skip
