"""A refund desk on either of two frameworks: `refund_desk.py langgraph|pydantic-ai QUESTION`."""

import os
import sys
import urllib.request

FRAMEWORK, QUESTION = sys.argv[1:]
URL = os.environ["SHOP_URL"]
INSTRUCTIONS = "You handle refunds.\n\nThe customer is always right.\n\nBe brief."


def get_order(order: str) -> str:
    """Says whether an order is paid."""
    return urllib.request.urlopen(f"{URL}/orders/{order}").read().decode()


def refund(order: str) -> str:
    """Pays an order back."""
    return urllib.request.urlopen(f"{URL}/refund", order.encode()).read().decode()


if FRAMEWORK == "langgraph":
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o", base_url=f"{URL}/v1")
    agent = create_agent(model, [get_order, refund], system_prompt=INSTRUCTIONS)
    print(agent.invoke({"messages": [("user", QUESTION)]})["messages"][-1].content)
else:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=f"{URL}/v1"))
    agent = Agent(model, instructions=INSTRUCTIONS, tools=[get_order, refund])
    print(agent.run_sync(QUESTION).output)
