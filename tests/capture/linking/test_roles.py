"""The user's turns, hand-offs, compactions and side calls."""

import pytest

from tests.capture.linking.agents import agent, claude_code, roles, uses
from tests.support.chats import Anthropic, Chat, Gemini, use

SUMMARY = "We counted the first shelf, and found four boxes of ab-100 on it."


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def conversations(traffic):
    return {record.conversation_id for record, _ in traffic.entries if record.kind == "model"}


def test_only_the_users_own_words_start_a_turn(anywhere):
    chat = agent("Take stock.", dialect=Anthropic)
    uses(anywhere, chat)
    anywhere.call(chat, "Four.")
    chat.ask("<task-notification>The count has ended.</task-notification>")
    anywhere.call(chat, "Noted.")
    chat.ask(blocks("<system-reminder>It is Monday.</system-reminder>", "And crates?"))
    last = anywhere.call(chat, "Nine.")
    assert (roles(anywhere), last.question) == (
        ["user-turn", None, None, "user-turn"],
        "And crates?",
    )


@pytest.mark.parametrize(
    "stamp",
    ["x-anthropic-billing-header: cch={0}a{0}f;", "It is 2026-03-0{0} 10:4{0}:07."],
)
def test_a_stamp_in_the_system_prompt_splits_nothing(relayed, stamp):
    chat = Anthropic("Rename it.")
    for number in range(1, 4):
        chat.options["system"] = blocks(stamp.format(number), "You edit code.")
        relayed.call(chat, "OK")
        chat.ask("Again.")
    assert (len(relayed.traces), len(conversations(relayed))) == (1, 1)


def test_a_hand_off_names_the_next_agent(anywhere):
    chat = agent("I want a refund.", tools=["transfer_to_billing"])
    uses(anywhere, chat, '{"assistant": "Billing"}', use("transfer_to_billing"))
    chat.history[0]["content"] = "You handle bills."
    uses(anywhere, chat)
    last = anywhere.call(chat, "Refunded.")
    assert (roles(anywhere), last.agent) == (["user-turn", "handoff", None], "Billing")


def test_a_transfer_of_money_is_no_hand_off(anywhere):
    chat = agent("Save ten.")
    uses(anywhere, chat, "Sent.", use("transfer_to_savings", amount=10))
    assert anywhere.call(chat, "Saved.").role is None


def test_a_conversation_goes_on_through_a_known_compaction(anywhere):
    chat = agent("Take stock.", dialect=Anthropic)
    anywhere.call(chat, "Four.", **claude_code())
    chat.ask("CRITICAL: Respond with TEXT ONLY. Sum up.")
    anywhere.call(chat, f"<summary>{SUMMARY}</summary>", **claude_code())
    note = f"This session is being continued from a previous one. {SUMMARY}"
    chat = agent(blocks(note, "And crates?"), dialect=Anthropic)
    last = anywhere.call(chat, "Nine.", **claude_code())
    assert roles(anywhere) == ["user-turn", "compaction", "user-turn"]
    assert (last.question, len(conversations(anywhere))) == ("And crates?", 1)


def test_any_program_may_start_again_from_a_summary(anywhere):
    chat = agent("Take stock.")
    anywhere.call(chat, "Four.")
    chat.ask("Summarise our talk.")
    anywhere.call(chat, SUMMARY)
    assert anywhere.call(agent(f"So far: {SUMMARY} Go on."), "Nine.").role == "compacted"
    assert len(conversations(anywhere)) == 1


@pytest.mark.parametrize(("kept", "role"), [(2, "compacted"), (10, None)])
def test_a_history_that_shrinks_is_compacted_and_a_sliding_window_is_not(anywhere, kept, role):
    chat = agent("Take stock.")
    for _ in range(6):
        uses(anywhere, chat)
    del chat.history[2:-kept]
    assert anywhere.call(chat, "Four.").role == role


def test_a_title_that_is_asked_for_first_is_not_the_users_turn(anywhere):
    naming = agent("Take stock.", "You are naming a coding session.", Anthropic, tools=())
    anywhere.call(naming, "Stocktaking", **claude_code())
    anywhere.call(agent("Take stock.", dialect=Anthropic), "Four.", **claude_code())
    assert (roles(anywhere), len(anywhere.traces)) == (["title", "user-turn"], 1)


def test_without_a_session_a_side_call_joins_the_conversation_that_it_quotes(relayed):
    for _ in range(2):
        routing = agent("Take stock.", "You are a specialized Task Routing AI.", Gemini, tools=())
        relayed.call(routing, "small")
        relayed.call(agent("Take stock.", dialect=Gemini), SUMMARY)
        relayed.call(Chat(f"Write a short title for this chat: {SUMMARY}"), "Stocktaking")
    relayed.call(Chat("Write a short title for this chat: on cheese"), "Cheese")
    assert roles(relayed) == ["routing", "user-turn", "title"] * 2 + ["title"]
    assert list(map(len, relayed.traces)) == [3, 3, 1]
