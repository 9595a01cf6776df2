import json
import zipfile

import pytest

from whonext import InputError
from whonext.datasets.tasks import read_tasks

ROWS = "task,expected\n" + "".join(f"word{n},word{n}\n" for n in range(24))
NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def workbook(path, **sheets):
    """Each sheet is its cells by address. One whose name starts with _ is hidden."""

    def cell(address, value):
        if isinstance(value, str) and not value.startswith("#"):
            return f'<c r="{address}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{address}" t="{"e" if isinstance(value, str) else "n"}"><v>{value}</v></c>'

    def relations(kind, targets):
        each = (f'<Relationship Id="{id}" Type="{RELATIONS}/{kind}" Target="{to}"/>' for id, to in targets.items())
        space = "http://schemas.openxmlformats.org/package/2006/relationships"
        return f'<Relationships xmlns="{space}">{"".join(each)}</Relationships>'

    listed = "".join(
        f'<sheet name="{name}" sheetId="{n}" state="{"hidden" if name[0] == "_" else "visible"}" r:id="{name}"/>'
        for n, name in enumerate(sheets, 1)
    )
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("_rels/.rels", relations("officeDocument", {"book": "xl/workbook.xml"}))
        book = f'<workbook {NAMESPACE} xmlns:r="{RELATIONS}"><sheets>{listed}</sheets></workbook>'
        file.writestr("xl/workbook.xml", book)
        file.writestr("xl/_rels/workbook.xml.rels", relations("worksheet", {n: f"worksheets/{n}.xml" for n in sheets}))
        for name, cells in sheets.items():
            rows = "".join(f"<row>{cell(*each)}</row>" for each in cells.items())
            file.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet {NAMESPACE}><sheetData>{rows}</sheetData></worksheet>"
            )
    return path


def test_it_asks_first_then_reports_and_resumes(whonext):
    whonext.configure("echo", "other", each="max_cost = 0.001")
    whonext.write("evals.csv", ROWS)
    refused = whonext("benchmark", "evals.csv", status=1)
    assert "48 calls of agents: about $0.048" in refused.stderr
    assert "--yes" in refused.stderr
    assert not (whonext.folder / "calls.txt").exists()
    cut = whonext("benchmark", "evals.csv", "--yes", "--limit", "0.01", "--json", status=1)
    assert json.loads(cut.stdout)["spent"] == pytest.approx(0.01)
    done = whonext("benchmark", "evals.csv", "--yes")
    assert "No plan looks better than echo" in done.stdout
    assert "chatter" not in done.stdout
    assert "Spent $0." in whonext("benchmark", "evals.csv").stderr
    assert len(whonext.read("calls.txt").splitlines()) == 48
    assert "100.0%" in whonext.read("evals-benchmark.html")
    whonext("report", "--out", "traffic.html")
    assert "word1" not in whonext.read("traffic.html")


def test_an_interrupt_keeps_what_was_paid_for(whonext):
    interrupts = "\ndef halting(task):\n    import os\n    os.kill(os.getpid(), 2)\n    return other(task)\n"
    whonext.write("agents.py", whonext.read("agents.py") + interrupts)
    whonext.configure("halting", "echo")
    whonext.write("evals.csv", ROWS)
    for _ in range(2):
        assert "not paid for twice" in whonext("benchmark", "evals.csv", "-y", "-j", "1", status=130).stderr
    calls = whonext.read("calls.txt").splitlines()
    assert len(calls) == len(set(calls)) == 4


def test_run_takes_chat_lines(whonext):
    said = [{"role": "system", "content": "Repeat."}, {"role": "user", "content": "Hi"}]
    lines = [{"messages": [*start, {"role": "assistant", "content": "Hi"}]} for start in (said, said[1:])]
    whonext.write("log.jsonl", "\n".join(map(json.dumps, lines)))
    results = whonext("run", "log.jsonl", "--match", "exact", "--json").stdout.splitlines()
    assert [(each["text"], each["score"]) for each in map(json.loads, results)] == [("Hi", 1)] * 2


def test_the_reference_is_the_last_reply_after_any_tools(tmp_path):
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}
    earlier = [{"role": "user", "content": "Hi"}, {"role": "Assistant", "content": "Hello", "weight": 0}]
    asked, answer = {"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Rain."}
    lines = [[*earlier, asked, call, {"role": "tool", "content": "wet"}, answer], [*earlier, asked], [asked, call]]
    (path := tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"messages": each}) for each in lines))
    tasks = read_tasks(path)
    assert [task.reference for task in tasks] == ["Rain.", None, None]
    assert tasks[0].request == {"messages": [earlier[0], {"role": "assistant", "content": "Hello"}, asked]}
    for messages in ([answer], "Hi", [{"content": "Hi"}], [asked, {"role": "bot"}]):
        path.write_text(json.dumps({"messages": messages}))
        with pytest.raises(InputError, match="line 1: messages"):
            read_tasks(path)


def test_a_workbook_is_read_as_its_csv_would_be(tmp_path):
    cells = {
        "B1": "Our evals",
        "B3": "Question",
        "C3": "Expected",
        "B4": "Sum?",
        "C4": 0.1 + 0.2,
        "B6": 1984,
        "C6": "007",
        "B8": "Grand Total",
        "C8": 7.3,
    }
    path = workbook(tmp_path / "evals.xlsx", notes={"A1": "Read me"}, empty={}, evals=cells, _old=cells)
    assert [(task.line, task.text, task.expected, task.match) for task in read_tasks(path)] == [
        (4, "Sum?", "0.3", "numeric"),
        (6, "1984", "007", None),
    ]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"one": {"A1": "task", "A2": "Hi"}, "two": {"A1": "task", "A2": "Ho"}}, r"several sheets \(one, two\)"),
        ({"one": {"A1": "task", "B1": "expected", "A2": "Hi", "B2": "#DIV/0!"}}, "line 2: .* spreadsheet's error"),
        ({"one": {"A1": "Hi"}}, "no header"),
        ({"one": {"A1": "task"}}, "no rows"),
        ({"one": {"A1": "task", "XFD1048576": "stray"}}, "stray"),
    ],
)
def test_a_doubtful_workbook_is_refused(tmp_path, sheets, message):
    with pytest.raises(InputError, match=message):
        read_tasks(workbook(tmp_path / "evals.xlsx", **sheets))


def test_a_file_that_is_no_workbook_is_refused(tmp_path):
    (path := tmp_path / "evals.xlsx").write_text(ROWS)
    with pytest.raises(InputError, match="can't be read as xlsx"):
        read_tasks(path)
