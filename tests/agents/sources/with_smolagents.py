"""A smolagents agent of the class that the first argument names, with two managed agents."""

import sys

import smolagents
from shop import INSTRUCTIONS, SUB_AGENTS, TASK, URL, get_stock

model = smolagents.OpenAIServerModel("gpt-4o", api_base=f"{URL}/v1")


def agent(instructions, **options):
    agent_class = getattr(smolagents, sys.argv[1])
    tools = [smolagents.tool(get_stock)]
    return agent_class(tools, model, instructions=instructions, verbosity_level=-1, **options)


team = [
    agent(instructions, name=name, description=f"Hands a task to the {name}.")
    for name, instructions in SUB_AGENTS.items()
]
print(agent(INSTRUCTIONS, managed_agents=team).run(TASK))
