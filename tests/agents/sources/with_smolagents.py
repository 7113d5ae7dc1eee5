"""A smolagents agent of the class that the first argument names, with two managed agents."""

import sys

import smolagents
from shop import INSTRUCTIONS, MODEL_URL, SPANS, SUB_AGENTS, TASK, get_stock, start_exporting_spans

if SPANS:
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    start_exporting_spans()
    SmolagentsInstrumentor().instrument()

model = smolagents.OpenAIServerModel("gpt-4o", api_base=f"{MODEL_URL}/v1")


def agent(instructions, **options):
    agent_class = getattr(smolagents, sys.argv[1])
    tools = [smolagents.tool(get_stock)]
    return agent_class(tools, model, instructions=instructions, verbosity_level=-1, **options)


team = [
    agent(instructions, name=name, description=f"Hands a task to the {name}.")
    for name, instructions in SUB_AGENTS.items()
]
print(agent(INSTRUCTIONS, managed_agents=team).run(TASK))
