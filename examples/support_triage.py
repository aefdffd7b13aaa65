"""A SaaS help desk: billing, tech and sales look things up, and a resolver writes one reply.

python -m examples.support_triage ["a message"] [--variant rule|ladder|learned|classifier|router]
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from examples.models import NO_MODEL, Models, chat_models
from examples.printing import say, show
from warlock_graph import (
    END,
    Agent,
    Classification,
    Classifier,
    ConfigError,
    Context,
    Intent,
    Router,
    SemanticClassifier,
    Supervisor,
    Verdict,
)

DEMO_MESSAGE = "I was charged twice this month, and now the dashboard will not load."

PLANS = {"Starter": (Decimal(19), 3), "Team": (Decimal(49), 10), "Business": (Decimal(199), 50)}  # Price, seats.
ACCOUNTS: dict[str, dict[str, Any]] = {
    "acme": {
        "plan": "Team",
        "charges": [("INV-1041", Decimal(49)), ("INV-1042", Decimal(49)), ("INV-1042", Decimal(49))],
    },
    "globex": {"plan": "Starter", "charges": [("INV-2207", Decimal(19)), ("INV-2208", Decimal(19))]},
}
INCIDENTS = [  # Id, the words that point to it, the cause, the workaround.
    ("INC-311", "dashboard|chart|blank", "dashboards fail to load after a cache fault", "a hard refresh clears it"),
    ("INC-314", "export|csv|download", "large exports time out", "a shorter date range gets through"),
]
KEYWORDS = {
    "billing": r"charg|bill(ed|ing)?\b|invoice|refund|payment|paid|receipt",
    "tech": r"error|crash|bug|broken|blank|outage|down\b|slow|load|log ?in|sign in|tim(es?|ed|ing) ?out|not work",
    "sales": r"upgrad|pric|plans?\b|seats?\b|discount|quote|trial|enterprise",
}
EXAMPLES = {  # Model-written, for the semantic classifier.
    "billing": [
        "Money left my account twice",
        "Why is the amount on my card higher this month?",
        "I want my money back",
        "Please send me last month's invoice",
        "There is a transaction from you that I do not recognise",
        "My card was declined at renewal",
        "You took money after I cancelled",
        "How do I change the credit card on file?",
        "The VAT on my statement is wrong",
        "When is my next payment due?",
        "I was overcharged",
        "My bank shows two debits from you",
        "Can I get a receipt for my accountant?",
        "Do I still owe you anything?",
        "Please reimburse the extra fee",
    ],
    "tech": [
        "The page stays white when I open the app",
        "The app freezes every time I click save",
        "I get a 500 error on the reports page",
        "My charts never appear",
        "The export spins forever",
        "I cannot get into my workspace",
        "The site is unreachable",
        "The screen hangs after I enter my password",
        "The API keeps returning failures",
        "Nothing happens when I press the button",
        "The dashboard is stuck",
        "Data stopped syncing yesterday",
        "The app closes by itself",
        "My file upload keeps failing",
        "Every page takes a minute to open",
    ],
    "sales": [
        "How much would it cost for fifty people?",
        "We want to add more users",
        "What does the Business tier include?",
        "Do you have an offer for non-profits?",
        "Can we get a demo for our team?",
        "We are outgrowing our current package",
        "Is it cheaper if we commit for a year?",
        "I would like to buy more licences",
        "Which subscription suits a small company?",
        "Can we try the bigger tier first?",
        "What is the difference between Team and Business?",
        "Who do I talk to about a company-wide contract?",
        "We would like to move to a higher tier",
        "Is there a deal for startups?",
        "Our team is growing and needs more accounts",
    ],
}
OFF_TOPIC = ["Hello", "Thanks, that is all", "What is the weather like?", "Tell me a joke", "Are you hiring?"]
# Messages that the ladder passes on, as `warlock-graph learn` keeps them. They are model-written and model-labelled.
LEARNED = Path(__file__).parent / "data" / "support_learned.jsonl"


class Billing(BaseModel):
    billing_finding: str
    refund_amount: Decimal | None = None


class Diagnosis(BaseModel):
    tech_finding: str


class Offer(BaseModel):
    sales_finding: str


def account_of(ctx: Context) -> dict[str, Any]:
    return ACCOUNTS[ctx.context.get("account", "acme") if isinstance(ctx.context, Mapping) else "acme"]


def billing(ctx: Context) -> Billing:
    charges = account_of(ctx)["charges"]
    for (invoice, amount), times in Counter(charges).items():
        if times > 1:
            refund = amount * (times - 1)
            finding = f"Invoice {invoice} was charged {times} times, so you are owed a refund of ${refund}."
            return Billing(billing_finding=finding, refund_amount=refund)
    return Billing(billing_finding="Each invoice was charged once; the latest is {} for ${}.".format(*charges[-1]))


def tech(ctx: Context) -> Diagnosis:
    for incident, words, cause, workaround in INCIDENTS:
        if re.search(words, str(ctx.input), re.IGNORECASE):
            return Diagnosis(tech_finding=f"This is incident {incident}: {cause}, and {workaround}.")
    return Diagnosis(tech_finding="No open incident matches this; please send the error text and when it happened.")


def sales(ctx: Context) -> Offer:
    plan = account_of(ctx)["plan"]
    others = [f"{name} is ${price} a month for {seats} seats" for name, (price, seats) in PLANS.items() if name != plan]
    return Offer(sales_finding=f"You are on the {plan} plan. {', and '.join(others)}.")


def resolver(ctx: Context) -> str:
    findings = [each for each in (ctx.state.billing_finding, ctx.state.tech_finding, ctx.state.sales_finding) if each]
    return " ".join(findings) or "I can help with billing, technical problems and plans. Which is this about?"


def topics(ctx: Context) -> list[str]:
    return [name for name, words in KEYWORDS.items() if re.search(rf"\b({words})", str(ctx.input), re.IGNORECASE)]


def route(ctx: Context) -> list[str] | str:
    """Every specialist that the message mentions, in parallel, and then the resolver."""
    return [name for name in topics(ctx) if not ctx.ran(name)] or "resolver"


def one_keyword_topic(ctx: Context) -> Classification | None:
    found = topics(ctx)
    return Classification(found[0], reasoning="a keyword") if len(found) == 1 else None


def help_desk(models: Models | None = None, **surfaces: Any) -> Supervisor:
    prompt = "You answer for a SaaS help desk. Write one short reply that uses every finding, and invent nothing."
    writer = Agent(models.strong, system_prompt=prompt) if models else resolver
    return Supervisor(
        name="support",
        intents={
            "billing": Intent(
                billing, description="Money paid or owed: charges, invoices.", examples=EXAMPLES["billing"]
            ),
            "tech": Intent(tech, description="The product errors or will not load.", examples=EXAMPLES["tech"]),
            "sales": Intent(sales, description="Plans, prices, seats and upgrades.", examples=EXAMPLES["sales"]),
            "resolver": Intent(
                writer, description="The facts are in, or none are needed: reply.", stream_to="reply", next=END
            ),
        },
        max_iterations=5,
        **surfaces,
    )


def build(variant: str) -> Supervisor:
    if variant == "rule":
        return help_desk(route=route)
    models = chat_models()
    if variant in ("ladder", "learned"):
        from warlock_adapters.embeddings import LocalEmbeddings

        learned = LEARNED if variant == "learned" else ()
        semantic = SemanticClassifier(LocalEmbeddings(), precision=0.9, out_of_scope=OFF_TOPIC, learned=learned)
        rungs = [one_keyword_topic, semantic, *([Classifier(models.cheap)] if models else [])]
        return help_desk(models, classifier=rungs, route=route, fallback="resolver")
    if models is None:
        raise ConfigError(f"The {variant} variant needs a model. Set OPENAI_API_KEY.")
    if variant == "classifier":
        return help_desk(models, classifier=Classifier(models.cheap), route=route, fallback="resolver")
    return help_desk(
        models,
        router=Router(models.cheap),
        evaluate=lambda ctx: Verdict(satisfied=bool(ctx.state.reply)),
        fallback="resolver",
    )


support = build("rule")
graph = support.compile()


def __getattr__(name: str) -> Supervisor:
    """`ladder` and `learned` are built when they are asked for, since they need the `semantic` extra."""
    if name not in ("ladder", "learned"):
        raise AttributeError(name)
    return build(name)


def main() -> int:
    parser = argparse.ArgumentParser(description="Route a message through a SaaS help desk.")
    parser.add_argument("message", nargs="?", default=DEMO_MESSAGE)
    parser.add_argument(
        "--variant",
        choices=["rule", "ladder", "learned", "classifier", "router"],
        help="by default, all but ladder and learned",
    )
    parser.add_argument("--account", choices=list(ACCOUNTS), default="acme")
    arguments = parser.parse_args()
    has_key = chat_models() is not None
    variants = [arguments.variant] if arguments.variant else ["rule", *(["classifier", "router"] if has_key else [])]
    try:
        desks = {variant: build(variant) for variant in variants}
    except ConfigError as error:
        sys.exit(str(error))
    if not has_key:
        print(NO_MODEL if variants == ["rule"] else "No chat model is in use: OPENAI_API_KEY is not set.")
    say("Message:", arguments.message)
    failed = False
    for variant, desk in desks.items():
        print(f"\n[{variant}]")
        result = desk.execute(arguments.message, context={"account": arguments.account})
        show(result)
        failed |= result.error is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
