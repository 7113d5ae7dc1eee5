"""A pydantic-ai agent on Anthropic, with two sub-agents as tools."""

import shop
from pydantic_ai import Agent, ModelRetry, Tool
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

if shop.SPANS:
    shop.start_exporting_spans()
    Agent.instrument_all()

model = AnthropicModel("claude-sonnet-4-5", provider=AnthropicProvider(base_url=shop.MODEL_URL))


def get_stock(sku: str) -> str:
    """Says how many units of an item are in stock."""
    try:
        return shop.get_stock(sku)
    except OSError as error:
        raise ModelRetry(str(error)) from error


def sub_agent(name, instructions):
    agent = Agent(model, name=name, instructions=instructions, tools=[get_stock])

    async def delegate(task: str) -> str:
        return (await agent.run(task)).output

    return Tool(delegate, name=name, description=f"Hands a task to the {name}.")


tools = [get_stock, *(sub_agent(*each) for each in shop.SUB_AGENTS.items())]
manager = Agent(model, name="manager", instructions=shop.INSTRUCTIONS, tools=tools)
print(manager.run_sync(shop.TASK).output)
