"""An OpenAI Agents SDK agent on Responses, with two sub-agents as tools and a hand-off."""

from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI
from shop import INSTRUCTIONS, SUB_AGENTS, TASK, URL, get_stock

model = OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=f"{URL}/v1"))
stock_tool = function_tool(get_stock)

tools = [stock_tool]
for name, instructions in SUB_AGENTS.items():
    agent = Agent(name, instructions=instructions, model=model, tools=[stock_tool])
    tools.append(agent.as_tool(name, f"Hands a task to the {name}."))
reporter = Agent("reporter", instructions="You write the report.", model=model)
manager = Agent("manager", instructions=INSTRUCTIONS, model=model, tools=tools, handoffs=[reporter])
print(Runner.run_sync(manager, TASK).final_output)
