from contextlib import ExitStack

import pytest

from tests.serving.helpers import Chat, served, user_of
from warlock_adapters.asgi import create_app


@pytest.fixture
def serve():
    """serve(bot, **options) starts the app, and gives a chat with it as the user `ada`."""
    with ExitStack() as servers:
        yield lambda bot, **options: Chat(
            servers.enter_context(served(create_app(bot, **{"identify": user_of, **options})))
        )
