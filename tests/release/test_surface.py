"""Whatever a program or script could use in release 0.1.0 is still there. `pin.py` listed it."""

import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASED = json.loads((Path(__file__).parent / "pinned" / "surface.json").read_text())


def breaks(released, today, path=""):
    """Things may be added, but for a parameter that must be given."""
    if not isinstance(released, dict):
        return [] if released == today else [f"{path} was {released!r} and is {today!r}"]
    found = [f"{path}/{key} is gone" for key in released if key not in today]
    if path.endswith("/parameters"):
        added = (key for key in today if key not in released)
        found += [f"{path}/{key} is new and required" for key in added if surface.OPTIONAL not in today[key]]
    return found + [
        each for key in released if key in today for each in breaks(released[key], today[key], f"{path}/{key}")
    ]


def test_names_signatures_and_fields():
    assert breaks(RELEASED["names"], surface.names()) == []


def test_error_codes():
    assert breaks(RELEASED["error codes"], surface.error_codes()) == []


def test_event_types_and_their_data():
    assert breaks(RELEASED["events"], surface.events()) == []


def test_commands_and_flags():
    assert breaks(RELEASED["commands"], surface.commands()) == []


def test_json_output_and_exit_statuses(tmp_path):
    assert breaks(RELEASED["json"], surface.json_keys(tmp_path)) == []


def released(text, limit=3, *, loud=False): ...


@pytest.mark.parametrize(
    ("today", "is_compatible"),
    [
        (lambda text, limit=3, loud=False, *, more=None: None, True),
        (lambda text, limit=3: None, False),
        (lambda text, limit=4, *, loud=False: None, False),
        (lambda text, limit, *, loud=False: None, False),
        (lambda text, *, limit=3, loud=False: None, False),
        (lambda text, /, limit=3, *, loud=False: None, False),
        (lambda text, more=None, limit=3, *, loud=False: None, False),
        (lambda text, limit=3, *, loud=False, more: None, False),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(today, is_compatible):
    assert (breaks(surface.signature(released), surface.signature(today)) == []) is is_compatible
