"""What the help desk knows. It stands for your own accounts, incidents and sample messages."""

from decimal import Decimal
from pathlib import Path
from typing import Any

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
