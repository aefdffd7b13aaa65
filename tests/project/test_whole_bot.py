"""One bot with every feature on: Postgres, the real encoder, a provider's real client and the HTTP app."""

from pydantic import BaseModel
from starlette.testclient import TestClient

from tests.serving.helpers import body_of
from tests.sessions.desk import answers
from tests.support.model_server import call_tool
from tests.support.openai_server import OpenAIServer
from warlock_adapters.asgi import create_app
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import Agent, Budget, Classifier, Guard, Intent, Orchestrator, Redact, SemanticClassifier, Transcript

CARD, REFUSAL = "4111 1111 1111 1111", "I can only help with flights."


class Trip(BaseModel):
    reply: str | None = None


def answer(request):
    last = request.messages[-1]
    if request.schema and "allowed" in request.schema["properties"]:
        return {"reasoning": "", "allowed": "pizza" not in last["content"]}
    if request.schema:
        return {"reasoning": "", "intent": "seats", "confidence": 1}
    if last["role"] == "tool":
        return last["content"]
    return call_tool("transfer_to_human") if "person" in last["content"] else call_tool("change_seat", seat="4A")


def change_seat(seat: str) -> str:
    """Change the seat."""
    return f"Now in {seat}."


def test_an_airline_bot_holds_a_conversation(dsn, minilm, tmp_path):
    with OpenAIServer(answer) as server, PostgresCheckpointer(dsn) as store:
        model = server.model()
        seats = Agent(model, tools=[change_seat], confirm=["change_seat"])
        bot = Orchestrator(
            name="airline",
            state_schema=Trip,
            intents={
                "faq": Intent(Agent(model), description="Rules.", stream_to="reply"),
                "seats": Intent(seats, description="Seats.", stream_to="reply", sticky=True, hands_to=["human"]),
                "human": Intent(lambda ctx: None, description="A person.", sticky=True),
            },
            classifier=[SemanticClassifier(minilm, learned=tmp_path / "learned.jsonl"), Classifier(model)],
            middleware=[Redact("credit_card"), Guard(model, "Is this about air travel?", reply=REFUSAL)],
            budget=Budget(session_usd=0.50, then="human"),
            transcript=Transcript(),
            checkpointer=store,
        )
        paused = bot.execute(f"A window seat, on {CARD}", session_id="ada")
        assert bot.resume("ada", answers=answers(paused, True)).reply == "Now in 4A."
        assert bot.execute("Get me a person", session_id="ada").active == "human"
        assert bot.decisions() == [("A window seat, on [REDACTED_CREDIT_CARD]", "seats")]
        with TestClient(create_app(bot, identify=lambda request: "bo")) as client:
            assert REFUSAL in client.post("/", json=body_of("A pizza")).text
        assert 0 < bot.usage("ada").usd < 0.5
        assert not any(CARD in each.text for each in server.requests)
