"""A LangGraph agent on OpenAI Chat, with two sub-agents as tools."""

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from shop import INSTRUCTIONS, MODEL_URL, SPANS, SUB_AGENTS, TASK, get_stock, start_exporting_spans

if SPANS:
    from openinference.instrumentation.langchain import LangChainInstrumentor

    start_exporting_spans()
    LangChainInstrumentor().instrument()

model = ChatOpenAI(model="gpt-4o", base_url=f"{MODEL_URL}/v1")


def ask(agent, task):
    return agent.invoke({"messages": [("user", task)]})["messages"][-1].content


def sub_agent(name, instructions):
    agent = create_agent(model, [get_stock], system_prompt=instructions, name=name)

    @tool(name, description=f"Hands a task to the {name}.")
    def delegate(task: str) -> str:
        return ask(agent, task)

    return delegate


tools = [get_stock, *(sub_agent(*each) for each in SUB_AGENTS.items())]
# This tells the model of a tool's exception, which would otherwise end the run.
middleware = [ToolRetryMiddleware(max_retries=0)]
manager = create_agent(
    model, tools, system_prompt=INSTRUCTIONS, middleware=middleware, name="manager"
)
print(ask(manager, TASK))
