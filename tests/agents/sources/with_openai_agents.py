"""An OpenAI Agents SDK agent on Responses, with two sub-agents as tools and a hand-off."""

from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI
from shop import INSTRUCTIONS, MODEL_URL, SPANS, SUB_AGENTS, TASK, get_stock, start_exporting_spans

if SPANS:
    # Three libraries report: the framework, its model client, and the tool's HTTP client.
    from agents import set_tracing_disabled
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
    from opentelemetry.instrumentation.urllib import URLLibInstrumentor

    start_exporting_spans()
    OpenAIAgentsInstrumentor().instrument()  # It takes the place of the exporter to OpenAI.
    OpenAIInstrumentor().instrument()
    URLLibInstrumentor().instrument()
    set_tracing_disabled(False)

model = OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=f"{MODEL_URL}/v1"))
stock_tool = function_tool(get_stock)

tools = [stock_tool]
for name, instructions in SUB_AGENTS.items():
    agent = Agent(name, instructions=instructions, model=model, tools=[stock_tool])
    tools.append(agent.as_tool(name, f"Hands a task to the {name}."))
reporter = Agent("reporter", instructions="You write the report.", model=model)
manager = Agent("manager", instructions=INSTRUCTIONS, model=model, tools=tools, handoffs=[reporter])
print(Runner.run_sync(manager, TASK).final_output)
