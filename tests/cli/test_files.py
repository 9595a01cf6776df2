import csv
import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext import InputError
from whonext.datasets import json_file, lines, rows
from whonext.datasets.outcomes import load_outcomes
from whonext.datasets.scores import parse_score, read_scores
from whonext.datasets.tasks import doubts, read_tasks

TEXTS = st.lists(st.text("ab é語,;|\t\"'\n\r\u2028{#", min_size=1).map(lambda text: f"x{text}"), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(content, name="tasks.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tasks(folder / name, **options)

    return read


@given(
    TEXTS,
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["", "My tasks, May\n\n", "Task\n", "sep=;\r\n"]),
    st.sampled_from([("task", "type"), ("Prompt", "Task Type"), (" TEXT ", "task_type")]),
)
def test_a_table_reads_the_same_however_it_was_saved(read, texts, separator, mark, title, headings):
    saved = io.StringIO()
    body = [row for text in texts for row in ([text, "kind"], ["", ""], [])]
    csv.writer(saved, delimiter=separator).writerows([headings, *body])
    assert [(task.text, task.task_type) for task in read(mark + title + saved.getvalue())] == [
        (t, "kind") for t in texts
    ]


@given(TEXTS, st.booleans(), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_json_lines_keep_their_text(read, texts, escaped, ending):
    content = ending.join(json.dumps({"Prompt": text}, ensure_ascii=escaped) for text in texts)
    assert [task.text for task in read(content, "tasks.jsonl")] == texts


@given(st.sampled_from([b"", b"task,expected\n", b'{"task": ']), st.binary() | st.text('a,"\r\n{}[1').map(str.encode))
def test_any_bytes_give_tasks_or_an_error_that_names_the_file(read, start, rest):
    try:
        outcome = "tasks.csv" if read(start + rest) else "no tasks and no error"
    except InputError as error:
        outcome = str(error)
    assert "tasks.csv" in outcome


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('Title\ntask,type\n"two\nlines",a\n\n,b\n', "line 6: the task is empty"),
        ("task,type\nHello, world,chat\n", "line 2: there are more cells than headings"),
        ("task,type,expected\nHello, world,chat,\n", "line 2: there are more cells than headings"),
        ("task,type,expected\nIs 1,000 even?,math,\n", "line 2: there are more cells than headings"),
        ("task,type,expected\na,b,c\nx,y,z,\n", "line 3: there are more cells than headings"),
        ("task,type,expected\nx,y,z,\na,b,c\n", "line 2: there are more cells than headings"),
        ("\n\ntask,type,expected\n2 + 2?,4\n", "line 4: there are fewer cells than headings"),
        ("task,type\nline one\nline two,chat\n", "line 2: there are fewer cells than headings"),
        ("task;expected\na;12.000\n", "line 2: .* write 12000 or 12.0000"),
        ("task,expected\na,#DIV/0!\n", "line 2: .* a spreadsheet's error"),
        ("task;answer\na;1,234 €\n", "line 2: .* two ways"),
        ('task,type\n"open,a\nb,c\n', "line 2: a quote is not closed"),
        ("task,prompt\na,b\n", "line 1: 'task' and 'prompt' both mean the task"),
        ("task,expected,match\na,b,fuzzy\n", "line 2: match must be one of"),
        ("task;expected;match\na;1,234;numeric\n", "line 2: .* write 1234 or 1.234"),
        ("What is it?\nAnd this?\n", "no header"),
        ("task\n", "no rows"),
        ("task\ncafé\n".encode("cp1252"), "save it as UTF-8"),
        ("task\na\n".encode("utf-16-le"), "save it as UTF-8"),
        ('{"task": "a"}\n\n{"task": "b"', "line 3: not valid JSON"),
        ('{"task": "a", "task": "b"}', "line 1: the key 'task' is there twice"),
        ('{"task": "a", "expected": NaN}', "line 1: a numeric match needs a number"),
        ('{"task": ["a"]}', "line 1: a task must be text"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(read, content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(content)


def test_a_file_of_one_column_may_have_bare_commas(read):
    assert [task.text for task in read("task\nHello, world; hi\n")] == ["Hello, world; hi"]


def test_a_number_in_a_cell_is_matched_as_a_number_but_a_code_is_not(read):
    assert [task.match for task in read("task,expected\na,42\nb,007\nc,Paris\nd,\n")] == ["numeric", None, None, None]


def test_options_fill_in_only_what_a_row_leaves_out(read):
    tasks = read("task,type,expected,match\na,,x,\nb,own,x,Exact\n", task_type="given", match="contains")
    assert [(task.task_type, task.match) for task in tasks] == [("given", "contains"), ("own", "exact")]


def test_likely_typing_mistakes_are_pointed_out(read):
    column, types = doubts(read("task,type,expcted\na,math,1\nb,Math,2\n"))
    assert "expcted" in column
    assert "'math' and 'Math'" in types


@pytest.mark.parametrize(("limit", "unit"), [("MAX_ROWS", "rows"), ("MAX_CHARACTERS", "characters")])
def test_a_file_past_a_limit_is_refused(read, monkeypatch, limit, unit):
    monkeypatch.setattr(rows, limit, 100)
    monkeypatch.setattr(csv, "field_size_limit", lambda _: None)
    with pytest.raises(InputError, match=f"limit of 100 {unit}"):
        read("task\n" + "a\n" * 101)


@pytest.mark.parametrize("typed", ["0.5", "0,5", " .5 ", "50%", "5E-1", "０．５"])
def test_a_score_is_read_as_people_type_it(typed):
    assert parse_score(typed) == 0.5


def test_a_separator_at_the_end_of_every_row_is_harmless(read):
    assert [task.expected for task in read('task,expected\n"a, b",1,\nc,2,\n')] == ["1", "2"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"answer": 0}, 0),
        ({"Answer": "Oslo"}, "Oslo"),
        ({"answer": "So " * 20 + "\n#### 72"}, "So " * 20 + "\n#### 72"),
        ({"solution": "It is 5.", "answer": "5"}, "5"),
        ({"answer": "old", "expected": "new"}, "new"),
        ({"answer": "word " * 20}, None),
        ({"answer": ["a", "b"]}, None),
        ({"answer": 1, "choices": ["a", "b"]}, None),
    ],
)
def test_a_column_named_answer_is_expected_where_it_can_be_matched(read, fields, expected):
    (task,) = read(json.dumps({"question": "?", **fields}), "tasks.jsonl")
    assert task.expected == expected
    assert task.metadata.keys() == fields.keys() - {"expected"}
    assert any("can't be scored" in note for note in doubts([task])) == (expected is None)


@pytest.mark.parametrize(
    ("start", "piece", "complaint"),
    [
        ("task\n", "x" * 1000, "line 2: past the limit of 50,000 characters"),
        ('task,type\n"', "x" * 999 + "\n", "line 2: past the limit of 50,000 characters"),
        ("task\n", "x" * 2999 + "\n", "limit of 6,000,000 characters"),
        ("task\n", ("x" * 99 + "\n") * 10, "limit of 20,000 rows"),
        ("task\n", "\n" * 1000, "limit of 100,000 lines"),
    ],
    ids=["line", "open quote", "characters", "rows", "blank lines"],
)
def test_a_packed_file_past_a_limit_is_refused_in_little_memory(read, monkeypatch, start, piece, complaint):
    for module, limit, value in [
        *((each, "MAX_LINE", 50_000) for each in (lines, rows)),
        (lines, "MAX_LINES", 100_000),
        (rows, "MAX_ROWS", 20_000),
        (rows, "MAX_CHARACTERS", 6_000_000),
    ]:
        monkeypatch.setattr(module, limit, value)
    monkeypatch.setattr(csv, "field_size_limit", lambda _: None)
    packed = gzip.compress((start + piece * 5000).encode(), 1)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=complaint):
            read(packed, "tasks.csv.gz")
        assert tracemalloc.get_traced_memory()[1] < 1_500_000
    finally:
        tracemalloc.stop()


def test_json_that_would_swell_in_memory_is_refused_unparsed(tmp_path):
    (path := tmp_path / "given.json").write_text('{"task": [' + "{}," * lines.MAX_BRACKETS)
    for read in (read_tasks, load_outcomes, lambda path: json_file.read_export(path, "table", "table")):
        with pytest.raises(InputError, match="lists and objects"):
            read(path)


@pytest.mark.parametrize("label", ["Total", "TOTALS", "Grand total", "sum", " Total: "])
@pytest.mark.parametrize(
    "foot",
    ["{},,", ",{},12", "{},2,$1 234.50\n,,\n", "{},,=SUM(C2:C3)", "{},3", "Total,,5\n{},,#DIV/0!", "{},2 tasks,-"],
)
def test_totals_at_the_foot_are_no_task(read, label, foot):
    assert [task.text for task in read(f"id,task,expected\n1,a,5\n2,b,7\n{foot.format(label)}")] == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [
        "task,expected\na,1\nTotal these: 3 and 4,7",
        "task,expected\na,1\nSum of 3 and 4,7",
        "task,expected\nTotal,1\nb,2",
        "task,expected\na,b\nTotal,Gesamt",
        "type,task,expected\nsum,1 + 1,2\nsum,2 + 2,4",
        "task,expected\n1 2,list\n12,sum",
    ],
)
def test_a_task_that_looks_a_little_like_a_total_stays(read, content):
    assert len(read(content)) == 2


def test_totals_are_left_out_of_json_scores_and_outcomes_too(read, tmp_path):
    assert len(read('{"task": "a"}\n{"id": null, "task": "Total", "expected": 1}', "tasks.jsonl")) == 1
    (path := tmp_path / "scores.csv").write_text("id,score\na,1\nb,0.5\nTotal,1.5\n")
    assert [row.id for row in read_scores(path, "user")[0]] == ["a", "b"]

    def types(*rows):
        cells = [{"task_type": kind, "outcomes": {"a": {"score": score, "cost": 1}}} for kind, score in rows]
        (path := tmp_path / "outcomes.jsonl").write_text("\n".join(map(json.dumps, cells)))
        return load_outcomes(path).task_types

    assert types(("math", 1), ("sum", 1), ("sum", 1), ("Total", 3)) == ("math", "sum", "sum")


ASKED = [{"role": "user", "content": "6 × 7?"}]


@pytest.mark.parametrize(
    "fields",
    [
        {"query": "6 × 7?", "ground_truth": "42", "response": "41"},
        {"input": "6 × 7?", "target": "42"},
        {"input": ASKED, "ideal": ["42"]},
        {"input": "6 × 7?", "expectedOutput": "42"},
        {"problem": "6 × 7?", "answer": "42"},
        {"user_input": "6 × 7?", "reference": "42"},
        {"prompt": "6 × 7?", "referenceResponse": "42"},
        {"query": "unread", "input": "unread", "task": "6 × 7?", "answer": "42"},
        {"input": "unread", "messages": ASKED, "answer": "42"},
    ],
)
def test_the_usual_names_of_eval_sets_are_read(read, fields):
    (task,) = read(json.dumps(fields), "tasks.jsonl")
    assert (task.text, task.reference, task.request) == ("6 × 7?", "42", None)


def test_a_table_may_have_those_names_and_a_target_alone_is_no_answer(read):
    assert [(task.text, task.expected) for task in read("Evals\nQuery;Ground truth\na, b;1\n")] == [("a, b", "1")]
    assert read("task,target\nTranslate this,French\n")[0].reference is None


TOOL = {"type": "function", "function": {"name": "times", "parameters": {"type": "object"}}}
SYSTEM = {"role": "system", "content": "Be brief."}


def test_a_conversation_keeps_what_its_reply_depends_on(read):
    sent = {"tools": [TOOL], "tool_choice": "auto", "response_format": {"type": "json_object"}}
    (task,) = read(json.dumps({"messages": ASKED, "system": "Be brief.", "expected": 42, **sent}), "tasks.jsonl")
    assert (task.text, task.expected, task.request) == ("6 × 7?", 42, {"messages": [SYSTEM, *ASKED], **sent})
    assert doubts([task]) == []


def test_a_conversation_with_anthropics_tools_is_translated(read):
    tools = [{"name": "times", "input_schema": {"type": "object"}}]
    fields = {"messages": ASKED, "system": "Be brief.", "tools": tools, "tool_choice": {"type": "any"}, "expected": 42}
    (task,) = read(json.dumps(fields), "tasks.jsonl")
    assert task.request == {"messages": [SYSTEM, *ASKED], "tools": [TOOL], "tool_choice": "required"}


def test_a_picture_alone_is_a_task(read):
    said = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]}]
    assert read(json.dumps({"messages": said, "expected": "cat"}), "tasks.jsonl")[0].request == {"messages": said}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "text", "value": "Hi"}]}]}, "no readable text"),
        ({"messages": [SYSTEM, {"role": "user", "content": " "}]}, "no text in the user's last message"),
        ({"messages": [SYSTEM, {"role": "user", "parts": [{"text": "Hi"}]}]}, "no text in the user's last message"),
        ({"messages": [*ASKED, {"role": "user", "content": []}]}, "no text in the user's last message"),
        ({"messages": ASKED, "tools": ["times"]}, "tools must be a list of objects"),
        ({"messages": ASKED, "response_format": "json"}, "response_format must be an object"),
        ({"messages": ASKED, "tools": [{"input_schema": {}}]}, "Anthropic's form"),
        ({"instruction": "Translate.", "input": "Hej"}, "instruction beside it"),
        ({"input": '{"messages": []}', "output": "Hi"}, "may be a logged request"),
    ],
)
def test_a_row_that_could_not_be_sent_whole_is_refused(read, fields, complaint):
    with pytest.raises(InputError, match=f"line 1: .*{complaint}"):
        read(json.dumps(fields | {"expected": 42}), "tasks.jsonl")
