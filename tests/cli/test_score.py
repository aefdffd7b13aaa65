import pytest

from warlock_graph.cli.cases import read_cases
from warlock_graph.cli.terminal import Mistake

DESK = "tests.cli.apps:desk"
CASES = [("a; é, b", "billing"), ("hi", None)]
TABLE = 'text,intent\n"a; é, b",billing\nhi,\n'
LINES = '{"text": "a; é, b", "intent": "billing"}\n{"text": "hi", "intent": null}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "cases").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(tmp_path / "cases", ["billing", "tech"], **options)

    return read


@pytest.fixture
def half_right(tmp_path):
    (tmp_path / "cases.csv").write_text("text,intent\nbilling,billing\nhi,\n[/b] tech \x1b,billing\nhm,tech\n")
    return "cases.csv"


def test_the_report_has_accuracy_rungs_and_what_to_sharpen(cli, half_right):
    ran = cli("score", DESK, half_right)

    assert (ran.status, ran.err) == (0, "")
    for said in ("Accuracy 50.0%", "keyword", "billing -> tech", r"[/b] tech \x1b", "billing: Money.", "tech: Errors."):
        assert said in ran.out


@pytest.mark.parametrize(("least", "status"), [("0.5", 0), ("50%", 0), ("0.51", 1), ("51%", 1)])
def test_the_status_says_whether_the_minimum_was_met(cli, half_right, least, status):
    ran = cli("score", DESK, half_right, "--min-accuracy", least, "--json")

    assert (ran.status, ran.json["accuracy"], ran.json["rungs"][0]["share"]) == (status, 0.5, 0.5)
    assert [case["picked"] for case in ran.json["cases"]] == ["billing", None, "tech", None]


def test_a_score_in_which_every_case_failed_is_a_failure(cli, tmp_path):
    (tmp_path / "cases.csv").write_text("text,intent\nhi,a\n")

    ran = cli("score", "tests.cli.apps:careless", "cases.csv")

    assert ran.status == 1
    assert "1 case failed" in ran.out


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        f'Cases for "March, 2026\n\n{TABLE},\n  \n',
        'sep=;\nText;INTENT;\n"a; é, b";Billing;\nhi;None;\n',
        ' text , intent \n "a; é, b" , billing \nhi , \n',
        "text\tintent\na; é, b\tbilling\nhi\t\n",
        'id,intent,text\n1,billing,"a; é, b"\nid,intent,text\n2,,hi',
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "Cases\n" + LINES.replace('"text"', '" Text"').replace("billing", " BILLING "),
    ],
)
def test_files_read_the_same_however_they_were_saved(read, content):
    assert read(content) == CASES


def test_another_encoding_can_be_named(read):
    assert read(TABLE.encode("cp1252"), encoding="cp1252") == CASES


def test_text_may_span_lines(read):
    assert read('text,intent\n"a\n""b""" ,tech\nc\u2028d,tech') == [('a\n"b"', "tech"), ("c\u2028d", "tech")]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('Title\ntext,intent\n"a\nb",tech\n\nc,biling\n', "line 6: 'biling' is not an intent. Use one of billing"),
        (LINES + '\n{"text": "a", "intent": "x"}', "line 4: 'x' is not an intent"),
        (LINES + '{"text": "a"}', "line 3: there is no 'intent'"),
        (LINES + "{", "line 3: this is not valid JSON"),
        ("intent,text\ntech,a, b\n", "line 2: there are more cells"),
        ("text,intent\na;tech\n", "line 2: a cell is missing"),
        ('text,intent\n"a,tech\n"b",tech\n', "line 2: this row cannot be read"),
        ("text,intent\n,tech\n", "line 2: the text is empty"),
        ("text,intent,Intent\n", "two columns"),
        (TABLE.encode("cp1252"), "line 2: this is not UTF-8.*--encoding"),
        ("message,label\na,tech\n", "columns text and intent"),
        ("text,intent\n", "no cases"),
        (b"PK\x03\x04", "Save its sheet as CSV"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(read, content, said):
    with pytest.raises(Mistake, match=said):
        read(content)
