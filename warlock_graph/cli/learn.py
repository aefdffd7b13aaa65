"""`warlock-graph learn`: turns paid routing decisions into a learned file, if the free rung is no worse for it."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer

from warlock_graph._config.config import SupervisorConfig
from warlock_graph.cli.answers import Answers, Paid
from warlock_graph.cli.cases import Encoding, IntentColumn, NoIntent, TextColumn, read_cases, read_messages
from warlock_graph.cli.comparison import losses_between, measure, show_comparison, summary
from warlock_graph.cli.parameters import FAILED, AsJson, ContextJson, TargetName, from_json
from warlock_graph.cli.target import Target, load
from warlock_graph.cli.terminal import Mistake, Terminal, counted, terminal
from warlock_graph.errors import ConfigError
from warlock_graph.orchestrator import Orchestrator
from warlock_graph.routing.labelling import distinct_messages, semantic_rung
from warlock_graph.routing.learned_file import Pair, read_learned, write_learned
from warlock_graph.routing.semantic import LearnedClassifier, wording

PRICED = 20  # messages whose mean cost stands for any that is passed on


def learn(
    target: TargetName,
    out_file: Annotated[Path, typer.Option("--out", metavar="F", help="The learned file to write or add to.")],
    check: Annotated[Path, typer.Option(metavar="CASES", help="Labelled messages that must show no loss.")],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Messages. By default, the sessions'.")] = None,
    text_column: TextColumn = None,
    intent_column: IntentColumn = None,
    no_intent: NoIntent = None,
    encoding: Encoding = None,
    context: ContextJson = None,
    as_json: AsJson = False,
) -> None:
    """Teach the semantic rung what the paid rungs decided. Runs no intent."""
    with terminal(as_json=as_json) as out:
        given, found = from_json(context, "--context"), load(target)
        supervisor = found._config
        cases = read_cases(
            check, supervisor.intents, encoding, text_column=text_column, intent_column=intent_column,
            no_intent=no_intent or (), or_usual=file is not None,
        )  # fmt: skip
        if not any(intent for _, intent in cases):
            raise Mistake(f"No case in {check} has an intent, so it could show no loss. Add some that do.")
        messages = None if file is None else distinct_messages(read_messages(file, encoding, text_column=text_column))
        rung, kept = _starting_point(supervisor, out_file, [check, file])
        before = measure(out, "Checking before", supervisor, rung, cases, given)

        # Learning a case would flatter the check, and a label that is in the file may have been corrected there.
        taken = {wording(form) for text, _ in (*kept, *cases) for form in (str(text), str(supervisor.redacted(text)))}
        answers = Answers(out_file.with_name(f".{out_file.name}.answers"), supervisor, given)
        if messages is None:
            paid, labelled = [], _stored_decisions(found)
        else:
            paid = answers.about(out, "Labelling", [text for text in messages if wording(text) not in taken])
            labelled = [each.pair for each in paid if each.pair]
        # They may be from before `Redact` looked for all that it does now.
        kept, labelled = ([(supervisor.redacted(text), to) for text, to in each] for each in (kept, labelled))
        new = [pair for key, pair in {wording(pair[0]): pair for pair in labelled}.items() if key not in taken]
        if failures := list(answers.failures):
            out.note(f"{counted(len(failures), 'message')} failed, and will be asked again. The first: {failures[0]}")

        taught = rung.with_learned([*kept, *new]) if new else rung
        after = measure(out, "Checking after", supervisor, taught, cases, given) if new else before
        price = _price(out, answers, paid, before.passed_on if new else [])
        losses = list(losses_between(before, after, rung.settings.precision))
        if written := bool(new and not losses):
            write_learned(out_file, [*kept, *new])

        report = {"before": summary(before, price, len(cases)), "after": summary(after, price, len(cases))}
        if as_json:
            counts = {"new": len(new), "failed": len(failures)}
            out.json({**report, **counts, "losses": losses, "written": written, "ignored": taught.ignores_learned()})
        else:
            show_comparison(out, report)
        if losses:
            out.error(f"{out_file} was not written, because {' and '.join(losses)}. The paid answers are kept.")
        elif not as_json:
            done = f"Wrote {counted(len(new), 'new label')} to {out_file}, which now has {len(kept) + len(new):,}."
            out.line("\n", done if written else f"There is nothing new to learn, so {out_file} was not written.")
        if taught.ignores_learned():
            out.note("The classifier ignores these labels for now: they make it worse on its examples. Look them over.")
        elif written and (rung.settings.learned_file or Path()).resolve() != out_file.resolve():
            out.note(f"To use it, pass learned={str(out_file)!r} to the SemanticClassifier.")
    raise typer.Exit(FAILED if losses or (failures and not new) else 0)


def _starting_point(
    supervisor: SupervisorConfig, out_file: Path, inputs: Sequence[Path | None]
) -> tuple[LearnedClassifier, list[Pair]]:
    """The rung, and the labels that it has or that the file holds already."""
    if not out_file.parent.is_dir():
        raise Mistake(f"There is no folder {out_file.parent} to write {out_file.name} in.")
    if any(each and each.resolve() == out_file.resolve() for each in inputs):
        raise Mistake(f"--out would replace {out_file}, which is being read. Name another file.")
    try:
        rung, held = semantic_rung(supervisor), read_learned(out_file) if out_file.exists() else []
    except ConfigError as error:
        raise Mistake(str(error)) from None
    in_file = {wording(text) for text, _ in held}
    return rung, [*(pair for pair in rung.settings.learned if wording(pair[0]) not in in_file), *held]


def _price(out: Terminal, answers: Answers, paid: list[Paid], passed_on: Sequence[Any]) -> Decimal | None:
    """The mean cost of a message that is passed on. Where too few were labelled to tell, some cases are asked."""
    costs = [each.usd for each in paid if each.pair]
    sample = distinct_messages(text for text in passed_on if isinstance(text, str))[: max(PRICED - len(costs), 0)]
    costs += [each.usd for each in answers.about(out, "Pricing", sample) if each.pair]
    known = [cost for cost in costs if cost is not None]
    return mean(known) if costs and known == costs else None


def _stored_decisions(found: Target) -> list[Pair]:
    if not isinstance(found, Orchestrator):
        raise Mistake(f"{found.name!r} is a Supervisor, which keeps no sessions. Give a FILE of messages to label.")
    return found.decisions()
