"""The airline desk, mounted in a FastAPI app behind that app's own login.

python -m examples.fastapi_app [--port 8000]

It prints a password for the one account, `ada`. Log in with it, and send the token with each call:

curl localhost:8000/login -H 'Content-Type: application/json' -d '{"name": "ada", "password": "..."}'
curl -N localhost:8000/chat/ -H 'Authorization: Bearer ...' -H 'Content-Type: application/json' \\
     -d '{"threadId": "trip", "runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "Hello"}]}'
"""

import argparse
import secrets

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

from examples.airline_desk import bot
from warlock_adapters.asgi import create_app

# These two stand for your own accounts and logins.
PASSWORDS = {"ada": secrets.token_urlsafe(12)}
LOGGED_IN: dict[str, str] = {}


class Login(BaseModel):
    name: str
    password: str


def user_of(request: Request) -> str | None:
    return LOGGED_IN.get(request.headers.get("authorization", "").removeprefix("Bearer "))


# The desk asks a traveller only to confirm their own change. A question for staff would be left out here.
chat = create_app(bot, identify=user_of, may_answer=lambda request, question: True)

app = FastAPI(title="Airline", lifespan=chat.router.lifespan_context)  # A mounted app gets no lifespan of its own.
app.mount("/chat", chat)


@app.post("/login")
def log_in(login: Login) -> dict[str, str]:
    expected = PASSWORDS.get(login.name)
    if expected is None or not secrets.compare_digest(expected.encode(), login.password.encode(errors="replace")):
        raise HTTPException(401, "Wrong name or password.")
    LOGGED_IN[token := secrets.token_urlsafe()] = login.name
    return {"token": token}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the airline desk behind a login.")
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    print(f"Log in as ada, with the password {PASSWORDS['ada']}", flush=True)
    uvicorn.run(app, host="127.0.0.1", port=port)
