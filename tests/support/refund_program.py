"""A small agent to record and rerun: `refund_program.py URL QUESTION…`.

Each question is a conversation of its own, and all run at once. It prints their answers, and fails
unless each has "done". `get_order` is a GET, `refund` a POST, and any other tool is local.
"""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

URL, *QUESTIONS = sys.argv[1:]
SYSTEM = "You handle refunds.\n\nNever refund twice."
TOOLS = ("get_order", "refund", "note")


def fetch(path, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(URL + path, data, {"Content-Type": "application/json"})
    try:
        return urllib.request.urlopen(request).read().decode()
    except HTTPError as error:
        return error.read().decode()


def use(name, arguments):
    if name == "get_order":
        return fetch(f"/orders/{arguments['order']}")
    if name == "refund":
        return fetch("/refund", arguments)
    if name == "write_file":
        with open(arguments["path"], "w") as file:  # noqa: PTH123
            file.write(arguments["text"])
    if name == "delegate":
        return chat(arguments["task"], "You look orders up for a colleague.")
    return "noted"


def chat(question, system=SYSTEM):
    history = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    tools = [{"type": "function", "function": {"name": name}} for name in TOOLS]
    while True:
        body = {"model": "smol", "messages": history, "tools": tools, "temperature": 1}
        message = json.loads(fetch("/v1/chat/completions", body))["choices"][0]["message"]
        history.append(message)
        calls = message.get("tool_calls") or []
        if not calls:
            return message["content"]
        functions = [call["function"] for call in calls]
        with ThreadPoolExecutor() as pool:
            results = pool.map(
                lambda one: use(one["name"], json.loads(one["arguments"])), functions
            )
        for call, result in zip(calls, results, strict=True):
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})


with ThreadPoolExecutor() as threads:
    answers = list(threads.map(chat, QUESTIONS))
print(*answers, sep="\n")
sys.exit(not all("done" in answer for answer in answers))
