"""The examples' chat models, from the environment."""

import os
from typing import NamedTuple

from langchain_core.language_models import BaseChatModel

NO_MODEL = "No model is in use: OPENAI_API_KEY is not set, so plain functions do the work."


class Models(NamedTuple):
    cheap: BaseChatModel
    """For routing."""
    strong: BaseChatModel
    """For the reply."""


def chat_models() -> Models | None:
    """None without OPENAI_API_KEY. OPENAI_BASE_URL, CHEAP_MODEL and STRONG_MODEL are optional."""
    if not os.environ.get("OPENAI_API_KEY"):
        return None
    from langchain_openai import ChatOpenAI

    return Models(
        cheap=ChatOpenAI(model=os.environ.get("CHEAP_MODEL", "gpt-4o-mini"), max_completion_tokens=200, timeout=60),
        strong=ChatOpenAI(model=os.environ.get("STRONG_MODEL", "gpt-4o"), max_completion_tokens=400, timeout=60),
    )
