import msgspec
import pytest

from tests.chatting import RULES, chat
from tests.reports.reviewing.test_nodes import every, text, texts
from whonext.reports.review import ReviewItem, ReviewReply
from whonext.reports.reviewing.cards import card_of
from whonext.reports.reviewing.conversation import turns
from whonext.reports.reviewing.scale import allowance
from whonext.reports.reviewing.stakes import progress
from whonext.wire.chat import with_calls

LOOKUP = {"name": "find_order", "arguments": '{"order": 7}'}
ROUND = [
    {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": LOOKUP}]},
    {"role": "tool", "tool_call_id": "c1", "content": '{"state": "lost"}'},
]


def item(*replies, graded=True):
    return ReviewItem("id", "text", None, replies, "help", tuple(chat(1)), graded)


def folds(messages, *others):
    return [each for turn in turns(messages, others) for each in texts(turn.body, "fold")]


def test_what_all_items_share_is_folded_and_the_passage_and_question_are_not():
    system, *_, question = turns(chat(1), [chat(2), chat(3)])
    assert [(node.tag, text([node])) for node in system.body] == [
        ("fold", RULES),
        ("plain", "Lamp 1 takes a bulb of 6 watts."),
    ]
    assert [node.tag for node in question.body] == ["plain"]


def test_nothing_is_folded_that_one_item_lacks_or_that_only_one_conversation_shows():
    assert folds(chat(1)) == []
    assert folds(chat(1), chat(2), chat(3)[1:]) == []
    assert folds([*chat(1), *ROUND], chat(1), [*chat(1), *ROUND, *ROUND]) == []


def test_a_tools_result_is_named_after_its_call():
    *_, called, result = turns([*chat(1), *ROUND], [])
    assert texts(called.body, "call") == ["find_orderorder7"]
    assert (result.speaker, texts(result.body, "field")) == ("Result of find_order", ["statelost"])


def test_every_part_of_a_message_is_shown_or_named():
    addresses = ["data:image/png;base64,AAAA", "https://a.example/a.png", "data:image/svg+xml,<svg/>"]
    parts = [{"type": "image_url", "image_url": {"url": each}} for each in addresses]
    parts += [{"type": "file", "file": {"filename": "a.pdf"}}, {"type": "input_audio"}, {"type": "image_url"}]
    (turn,) = turns([{"role": "user", "content": parts}], [])
    assert [each.value for each in every(turn.body, "image")] == addresses[:1]
    assert len(texts(turn.body, "note")) == 5


def test_a_reply_shows_its_calls_once_and_no_agent():
    calling = ReviewReply(0, "large", with_calls("One moment.", [LOOKUP]), None, tool_calls=(LOOKUP,))
    card = card_of(item(calling, ReviewReply(1, "small", "", None)), [], None)
    assert [[node.tag for node in reply.body] for reply in card.replies] == [["paragraph", "call"], ["note"]]
    assert texts(card.replies[0].body, "paragraph") == ["One moment."]
    assert not any(name in msgspec.json.encode(card) for name in (b"large", b"small"))


@pytest.mark.parametrize(
    ("scores", "graded", "words"),
    [
        ((0.75, 1.0), True, "Second a little better"),
        ((1.0, 0.0), False, "First is right"),
        ((0.3, None), True, "0.3 and no score"),
        ((None, None), True, None),
    ],
)
def test_a_rating_is_put_in_words(scores, graded, words):
    replies = (ReviewReply(at, "agent", "text", None, score) for at, score in enumerate(scores))
    assert card_of(item(*replies, graded=graded), [], None).given == words


@pytest.mark.parametrize(
    ("margin", "graded", "words"),
    [
        (0.05, True, "at most 5 replies in 100 much worse, or 20 in 100 a little worse"),
        (0.3, True, "at most 30 replies in 100 much worse, or all of them a little worse"),
        (0.01, False, "at most 1 more wrong reply in 100"),
    ],
)
def test_a_margin_is_put_in_words(margin, graded, words):
    assert words in allowance(margin, graded=graded)


@pytest.mark.parametrize(
    ("purpose", "left", "saving", "words"),
    [
        ("proof", 40, 1234.5, "About 40 ratings left, to test a cheaper model. It could save about $1,200 a month."),
        ("watch", 1, 2.5, "About 1 rating left, to check the plan that serves. It saves about $2.50 a month."),
        ("judge", 5, 0, "About 5 ratings left, to check the judge."),
    ],
)
def test_the_stakes_are_put_in_words(purpose, left, saving, words):
    assert progress({"purpose": purpose, "left": left, "monthly_saving": saving}) == words
