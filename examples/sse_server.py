"""The refund bot behind a FastAPI endpoint that streams its reply as server-sent events.

python -m examples.sse_server [--port 8000]

curl -N localhost:8000/sessions/ada/turns -H 'Content-Type: application/json' \\
     -d '{"turn_id": "t1", "message": "Refund order A-7711, please."}'

It has no sign-in, and so listens on loopback only. In an app, take the session id from the signed-in user.
"""

import argparse
import json
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, Literal

import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from examples import refund_bot
from examples.models import NO_MODEL, chat_models
from warlock_graph import Orchestrator, TurnResult

logger = logging.getLogger(__name__)


class Message(BaseModel):
    role: Literal["user", "assistant"]  # No "system": a client must not write the model's instructions.
    content: str


class Turn(BaseModel):
    turn_id: str
    """Made by the client, which sends the same one again until it has seen `done`."""
    message: str
    history: list[Message] = []


def frame(event: str, data: dict[str, Any]) -> str:
    return f"event: {event}\ndata: {json.dumps(data)}\n\n"  # As JSON, a line break in a reply cannot end the frame.


def closing_frame(result: TurnResult) -> str:
    if result.error is not None:  # Its message is for developers, so the client gets only the code.
        logger.warning("A turn ended with %s.", result.error.code)
        return frame("error", {"code": result.error.code})
    return frame("done", {"reply": result.reply, "turn_index": result.turn_index, "replayed": result.replayed})


async def frames(bot: Orchestrator, session_id: str, turn: Turn) -> AsyncIterator[str]:
    """`delta` frames are a preview. `done` has the whole reply, and comes only once the turn is saved."""
    history = [each.model_dump() for each in turn.history]
    events = bot.astream(turn.message, session_id=session_id, turn_id=turn.turn_id, history=history)
    async with aclosing(events):  # A client that hangs up closes the stream, which rolls the turn back.
        async for event in events:
            if event.type == "supervisor.intent.streaming":
                yield frame("delta", {"text": event.data["delta"]})
            elif event.type == "supervisor.completed":
                yield closing_frame(event.data["result"])


def build(bot: Orchestrator) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # Finishes the turns that a dead worker left. Their clients get the replies by sending the turn_id again.
        for result in await bot.adrain():
            logger.info("A crashed turn was drained, with the status %s.", result.report.status)
        yield

    app = FastAPI(title="Refund bot", lifespan=lifespan)

    @app.post("/sessions/{session_id}/turns")
    async def take_turn(session_id: str, turn: Turn) -> StreamingResponse:
        stream = frames(bot, session_id, turn)
        return StreamingResponse(stream, media_type="text/event-stream", headers={"Cache-Control": "no-store"})

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the refund bot, with replies as server-sent events.")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    if chat_models() is None:
        print(NO_MODEL, flush=True)
    with refund_bot.open_store(Path()) as store:
        uvicorn.run(build(refund_bot.build(store)), host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
