"""The main job in a real terminal, against whichever model server the settings name."""

import re

import openai

from tests.support.command import MELLOW, mellow
from tests.support.terminal import Terminal


async def record_find_edit_replay_and_chat(model):
    """Returns the answers: the original, the replay's and the Sandbox's."""
    with Terminal([*MELLOW, "tui"], (120, 40)) as terminal:
        port = (await terminal.until(lambda screen: re.search(r"● rec.*:(\d+)", screen)))[1]
        async with openai.AsyncOpenAI(
            base_url=f"http://127.0.0.1:{port}/v1", api_key="unused"
        ) as sdk:
            for question in ("What is the capital of France?", "Name a colour."):
                stream = await sdk.chat.completions.create(
                    model=model,
                    messages=[{"role": "user", "content": question}],
                    max_tokens=16,
                    temperature=0,
                    stream=True,
                )
                assert [chunk async for chunk in stream]
        await terminal.sees("2 events", "gateway")

        terminal.type('/"capital of France"\r')
        await terminal.sees("1 event ")
        terminal.type("e" + "\x7f" * len("France?") + "Italy?\x12")
        await terminal.sees("Compare", "200 · ", "v1  ")
        await terminal.until(lambda screen: screen.count("200 · ") == 2)
        both_answers = terminal.screen

        await terminal.press("Escape", "4")
        await terminal.sees("Say something")
        terminal.type("\x0f")
        await terminal.sees("Agent or model")
        terminal.type(f"{model}\rSay hello in three words.\r")
        await terminal.sees("run-end")
        terminal.type("\x1b1")
        await terminal.sees('/ "capital')
        await terminal.press("Escape")
        await terminal.sees("5 events", "sandbox", "pingmate")
        await terminal.press("q")
        await terminal.sees("ended with 0")

    assert (await mellow("status")).status == 1
    original, _, replay, chat = (await mellow("log", "kind:model", "--json")).json_lines
    assert (replay["replay_of"], chat["source"]) == (original["id"], "sandbox")
    answers = [
        (await mellow("show", record["id"], "--json")).json["output"]["text"]
        for record in (original, replay, chat)
    ]
    assert all(" ".join(answer.split())[:30] in both_answers for answer in answers[:2])
    return answers
