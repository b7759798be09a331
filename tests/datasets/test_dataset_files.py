"""Files as people save them, saving without loss, and limits."""

import gzip
import json
import zipfile
from datetime import date
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook

from agent_evals import Case, Dataset, UsageError

CLEAN = 'id,input,expected_output,tags\na,"größe, bitte?",007,"[""x"", ""y""]"\n'
CASE = Case(id="a", input="größe, bitte?", expected={"output": "007"}, tags=["x", "y"])
FORMATS = ["jsonl", "jsonl.gz", "json", "yaml", "csv", "tsv", "xlsx"]


def load(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Dataset.load(name, **options).cases


def workbook(*rows, edit=lambda sheet: None):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save("cases.xlsx")
    return Dataset.load("cases.xlsx").cases


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        "ID;Input;Expected Output;Tags\na;größe, bitte?;007;['x', 'y']\n",
        "sep=;\nid;input;expected.output;tags\na;größe, bitte?;007;x, y\n",
        "My exam, v2,,\n\n" + CLEAN + ",,,\n\n",
        ",id,question,ground_truth,tags\n0,a,\"größe, bitte?\",007,['x' 'y']\n",
        'id, input, reference, tags,\na, "größe, bitte?", 007 , x;y,\n',
    ],
)
def test_a_table_however_it_was_saved(content):
    assert load("cases.csv", content) == [CASE]


def test_another_code_page_is_refused_unless_named():
    content = "input\nГде мой заказ?\n".encode("cp1251")
    with pytest.raises(UsageError, match="--encoding"):
        load("cases.csv", content)
    assert load("cases.csv", content, encoding="cp1251")[0].input == "Где мой заказ?"


@pytest.mark.parametrize("text", ["007", "NA", "no", "2024-01-15", "3.50", "True", "1e3", "12:30"])
def test_typed_text_stays_text(text):
    yaml = f"- id: {text}\n  input: {text}\n  expected: {{output: {text}, must_include: [{text}]}}"
    row = [["id", "input", "expected_output", "must_include"], [text] * 4]
    case = Case(id=text, input=text, expected={"output": text, "must_include": text})
    assert load("a.yaml", yaml) == load("a.csv", "\n".join(map(",".join, row))) == [case]
    assert workbook(*row) == [case]


def test_arguments_in_yaml_keep_their_types():
    (case,) = load(
        "a.yml", "- input: q\n  expected: {tool_calls: [{name: f, args: {id: 7, b: 007}}]}"
    )
    assert case.expected.tool_calls[0].args == {"id": 7, "b": "007"}


def test_a_workbooks_cells_are_read_as_shown():
    def edit(sheet):
        sheet["A3"].number_format, sheet["B4"].number_format = "000", "0.00"
        sheet.merge_cells("C3:C4")
        sheet.parent.create_sheet("Notes", 0).append(["How to fill this in"])

    rows = [["Exam"], ["Input", "Expected", "Category"], [7, date(2024, 1, 15), "a"], [4.0, 3.5]]
    assert [(c.input, c.expected.output, c.category) for c in workbook(*rows, edit=edit)] == [
        ("007", "2024-01-15", "a"),
        ("4", "3.50", "a"),
    ]


@pytest.mark.parametrize("value", ["=1+1", "#REF!"])
def test_a_formula_with_no_usable_result_is_refused(value):
    with pytest.raises(UsageError, match="cell B2"):
        workbook(["input", "must_not_include"], ["q", value])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "input,expected\nHi, you,x\n", "row 2, column 3: 'x' stands under no header"),
        ("a.csv", "input,expected_ouptut\nq,x\n", "column 2: .*did you mean 'expected_output'"),
        ("a.csv", "input,must_not_include\nq,a;b\n", "row 2, column 'must_not_include': .*several"),
        ("a.csv", "input,tags\nq,['a'\n", "row 2, column 'tags': .*neither JSON nor Python"),
        ("a.csv", 'input\nq\n"open\nnext\n', "after row 2"),
        ("a.csv", "input,input\nq,r\n", "two columns named 'input'"),
        ("a.csv", "input,question\nq,r\n", "both give input"),
        ("a.csv", "input,context\nq,some text\n", "could mean several things"),
        ("a.csv", "colour,size\nred,4\n", "no header row"),
        ("a.jsonl", '{"input": "a"}\n{"input": }\n', "a.jsonl:2: not valid JSON"),
        ("a.jsonl", '{"input": "a", "input": "b"}\n', "given twice"),
        ("a.json", '[{"input": "a"}, {"id": "b"}]', "case 2: a case needs"),
        ("a.json", '{"must_include": "x", "cases": []}', "outside the cases"),
        ("a.yaml", "- input: a\n- input: b\n  expectd: x\n", "a.yaml:2: .*did you mean 'expected'"),
        ("a.xlsx", "input\nq\n", "cannot be read as a workbook"),
        ("a.xls", "", "ends in one of"),
    ],
)
def test_a_fault_names_its_cause_and_place(name, content, message):
    with pytest.raises(UsageError, match=message):
        load(name, content)


TRICKY = [
    "",
    " a ",
    "=1+1",
    "-5",
    "- a",
    "[a]",
    '{"a": 1}',
    "a,b",
    "null",
    "1e5",
    "_x000D_",
    "input",
]
TEXT = st.sampled_from(TRICKY) | st.text(max_size=12)
PHRASES = st.lists(TEXT.filter(str.strip), max_size=2)
DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
MAPPING = st.dictionaries(TEXT, DATA, max_size=2)
EXPECTED = st.fixed_dictionaries(
    {},
    optional={
        "output": TEXT,
        "must_not_include": PHRASES,
        "contexts": st.lists(TEXT, max_size=2),
        "tool_calls": st.lists(st.builds(dict, name=st.just("f"), args=MAPPING), max_size=2),
        "max_steps": st.integers(0, 9),
        "schema": MAPPING,
        "status": st.just("interrupted"),
    },
)
INPUT = TEXT | MAPPING
CASES = st.builds(
    lambda given, rest: Case(**given, **rest),
    st.builds(dict, input=INPUT)
    | st.builds(dict, turns=st.lists(st.builds(dict, input=INPUT), min_size=1, max_size=2)),
    st.fixed_dictionaries(
        {},
        optional={
            "id": TEXT,
            "expected": EXPECTED,
            "tags": st.lists(TEXT, max_size=2),
            "metadata": MAPPING,
            "context": MAPPING,
            "resume": st.lists(DATA, max_size=2),
            "output": TEXT,
            "notes": TEXT,
            "trial": st.integers(0, 3),
        },
    ),
)


@pytest.mark.parametrize("ending", FORMATS)
@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(cases=st.lists(CASES, max_size=3), version=st.none() | TEXT, metadata=MAPPING)
@pytest.mark.lengthy
def test_save_then_load_gives_the_same(ending, cases, version, metadata):
    Dataset(cases, name="exam", version=version, metadata=metadata).save(f"cases.{ending}")
    back = Dataset.load(f"cases.{ending}")
    assert (back.cases, back.name, back.version, back.metadata) == (
        cases,
        "exam",
        version,
        metadata,
    )


def test_a_changed_case_changes_one_line():
    dataset = Dataset([{"id": name, "input": "größe"} for name in "abc"])
    dataset.save("a.jsonl")
    dataset.cases[1].notes = "new"
    dataset.save("b.jsonl")
    before, after = (Path(name).read_text("utf-8").splitlines() for name in ("a.jsonl", "b.jsonl"))
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, True]
    assert before[0] == '{"id": "a", "input": "größe"}'


def test_no_saved_cell_is_a_formula():
    dataset = Dataset([{"input": "=1+1", "output": "@x", "metadata": {"=key": "+y"}}])
    dataset.save("a.csv")
    dataset.save("a.xlsx")
    cells = [cell.value for row in load_workbook("a.xlsx").active for cell in row]
    cells += Path("a.csv").read_text().replace("\n", ",").split(",")
    assert not [cell for cell in cells if cell.startswith(tuple("=+@"))]


def test_a_save_that_cannot_succeed_leaves_the_old_file():
    Dataset([CASE]).save("a.xlsx")
    with pytest.raises(UsageError, match="32,767"):
        Dataset([{"input": "x" * 40_000}]).save("a.xlsx")
    assert (Dataset.load("a.xlsx").cases, len(list(Path().iterdir()))) == ([CASE], 1)


def test_filters_keep_the_description():
    rows = [
        {"id": n, "input": "q", "category": "ab"[n % 2], "difficulty": "xy"[n // 2]}
        for n in range(4)
    ]
    chosen = Dataset(rows, version="2").filter(category="a", difficulty=["y"])
    assert ([case.id for case in chosen], chosen.version) == (["2"], "2")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.yaml"])
@pytest.mark.parametrize("depth", [150, 10_000])
def test_deep_nesting_is_refused(name, depth):
    with pytest.raises(UsageError, match=r"nested more than 100|maximum nesting depth"):
        load(name, '{"input": {"a": ' + "[" * depth + "]" * depth + "}}")


@pytest.mark.lengthy
def test_bombs_are_refused():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(UsageError, match="aliases expand"):
        load("a.yaml", "\n".join(["a0: &a0 x", *levels]))
    blank = b" " * (70 << 20)
    with pytest.raises(UsageError, match="over the limit"):
        load("a.jsonl.gz", gzip.compress(blank))
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", blank)
    with pytest.raises(UsageError, match="over the limit"):
        Dataset.load("a.xlsx")


def test_json_and_json_lines_may_bear_each_others_name():
    rows = [{"input": "a"}, {"input": "b"}]
    as_lines = load("a.json", "\n".join(map(json.dumps, rows)))
    assert as_lines == load("a.jsonl", json.dumps(rows, indent=1)) == Dataset(rows).cases
