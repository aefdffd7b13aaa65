"""What a checkpointer does around its `serde`, so that one which encrypts leaves nothing readable."""

from dataclasses import dataclass
from typing import Annotated, Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from warlock_graph._arguments import should_be, such_that
from warlock_graph._sessions.store import Put
from warlock_graph._state.encoding import TAG
from warlock_graph.errors import STORE_FAILED, WarlockError

Serializer = Annotated[
    SerializerProtocol | None,
    such_that(lambda given: not isinstance(given, type)),
    should_be("a LangGraph serializer, such as EncryptedSerializer.from_pycryptodome_aes()"),
]

_BOXED = "boxed"


@dataclass(frozen=True)
class Explaining:
    """Says that the key is wrong, where a cipher would say that a MAC check failed."""

    serde: SerializerProtocol

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            return self.serde.loads_typed(data)
        except Exception as error:
            if "+" not in data[0]:  # An EncryptedSerializer adds its cipher's name to the type.
                raise
            advice = "Give the checkpointer an EncryptedSerializer with the key that wrote it, as serde=."
            raise WarlockError(f"This session is encrypted, and cannot be read. {advice}", STORE_FAILED) from error


def boxed(put: Put) -> Put:
    """LangGraph's Postgres saver writes a channel that is one text or number as JSON, without the serializer."""
    values, versions = put.checkpoint["channel_values"], put.checkpoint["channel_versions"]
    boxes = {name: {TAG: _BOXED, "value": each} for name, each in values.items() if isinstance(each, str | int | float)}
    # Each counts as new: the checkpoint before this one may have held it unboxed.
    new_versions = {**put.new_versions, **{name: versions[name] for name in boxes}}
    return put._replace(checkpoint={**put.checkpoint, "channel_values": values | boxes}, new_versions=new_versions)


def unboxed(saved: CheckpointTuple) -> CheckpointTuple:
    values = saved.checkpoint["channel_values"]
    values |= {name: each["value"] for name, each in values.items() if type(each) is dict and each.get(TAG) == _BOXED}
    return saved
