import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext.reports.reviewing.differences import mark_differences
from whonext.reports.reviewing.nodes import LONGEST_PARSED, Node, call, written


def every(nodes, tag):
    inner = (each for each in nodes if isinstance(each, Node))
    return [found for node in inner for found in [*[node] * (node.tag == tag), *every(node.children, tag)]]


def text(nodes):
    return "".join(each if isinstance(each, str) else text(each.children) for each in nodes)


def texts(nodes, tag):
    return [text([each]) for each in every(nodes, tag)]


def marks(*sides):
    mark_differences(*sides)
    return [texts(side, "mark") for side in sides]


def test_markdown_becomes_a_tree():
    nodes = written("# Title\n\n3. **three**\n4. `four`\n\n| a | b |\n|-|-|\n| 1 | 2 |\n\n```py\nx = 1\n```")
    assert [node.tag for node in nodes] == ["heading", "list", "table", "listing"]
    assert [item.value for item in every(nodes, "item")] == ["3.", "4."]
    assert (texts(nodes, "strong"), texts(nodes, "row"), texts(nodes, "listing")) == (
        ["three"],
        ["ab", "12"],
        ["x = 1"],
    )


@pytest.mark.parametrize(
    "source",
    ["<b onclick=x>bold</b>", "<!-- unseen -->", "[a](javascript:alert(1))", "[hidden]: https://a.example 'words'"],
)
def test_markup_that_could_run_or_hide_stays_text(source):
    assert written(source) == [Node("paragraph", [source])]


def test_only_web_addresses_are_links_and_only_inline_images_are_images():
    inline = "data:image/png;base64,AAAA"
    nodes = written(f"[a](https://a.example) [b](/api/head) ![c](https://c.example/c.png) ![d]({inline})")
    assert [each.value for each in (*every(nodes, "link"), *every(nodes, "image"))] == ["https://a.example", inline]
    assert all(address in text(nodes) for address in ("https://a.example", "/api/head", "https://c.example/c.png"))


@pytest.mark.parametrize(
    "source",
    [">" * 200 + " deep", "[" * 5000 + '"deep"' + "]" * 5000, "*a* " * LONGEST_PARSED],
    ids=["quotes", "lists", "long"],
)
def test_what_is_too_deep_or_long_to_parse_is_shown_whole(source):
    assert text(written(source)) == source


def test_json_keeps_its_types_its_digits_and_a_repeated_field():
    nodes = written('{"a": 1.10, "a": "1.10", "b": [null], "c": {}, "d": "\\ud800"}')
    assert texts(nodes[0].children, "field") == ["a1.10", 'a"1.10"', "b1null", "1null", "c{}", "d?"]


def test_json_in_a_fence_says_so():
    assert [node.tag for node in written('```json\n{"a": 1}\n```')] == ["note", "fields"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("It is **not** safe to eat.", "It is safe to eat.", [["not"], []]),
        ("Pay 5 now, and then pay 6 later on.", "Pay 6 now, and then pay 5 later on.", [["5", "6"], ["6", "5"]]),
        ("今天天气很好。", "今天天气不好。", [["很"], ["不"]]),
        ('{"a": "x", "b": "y"}', '{"b": "y", "a": "x"}', [[], []]),
        ('{"a": "x", "b": "y"}', '{"a": "y", "c": "y"}', [["x", "b", "y"], ["y", "c", "y"]]),
    ],
)
def test_differences_are_marked_by_word_and_by_field(first, second, expected):
    assert marks(written(first), written(second)) == expected


def test_calls_are_compared_by_argument():
    made = ([call({"name": "refund", "arguments": f'{{"order": 7, "sum": {sum}}}'})] for sum in (10, 12))
    assert marks(*made) == [["10"], ["12"]]


def test_small_changes_are_found_all_through_a_long_reply():
    def reply(word):
        return written(" ".join(f"Step {at} is to turn the {word if at % 500 == 0 else 'nut'}." for at in range(3000)))

    assert marks(reply("bolt"), reply("screw")) == [["bolt"] * 6, ["screw"] * 6]


@pytest.mark.parametrize("sentence", ["a b c {} ", "a. b. c. {}. ", "{} a a a a a a a a a. "])
def test_repetitive_replies_are_compared_in_bounded_time(sentence):
    sides = [written(sentence.format(word) * 15_000) for word in "xy"]
    began = time.process_time()
    first, second = marks(*sides)
    assert time.process_time() - began < 5
    assert ("".join(first).count("x"), "".join(second).count("y")) == (15_000, 15_000)


@given(st.lists(st.text(' \n.*`#>-|[](){}":,ab1好'), min_size=2, max_size=2))
def test_marking_changes_no_text(sources):
    sides = [written(source) for source in sources]
    before = [text(side) for side in sides]
    mark_differences(*sides)
    assert [text(side) for side in msgspec.json.decode(msgspec.json.encode(sides), type=list[list[Node]])] == before
