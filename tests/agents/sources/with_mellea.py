"""A Mellea program with Mellow's plugin: a tool loop, then an answer that has to be repaired."""

from mellea import start_session
from mellea.backends import ModelOption
from mellea.backends.tools import MelleaTool
from mellea.stdlib.context import ChatContext
from mellea.stdlib.functional import call_tools
from mellea.stdlib.requirements import req, simple_validate
from mellea.stdlib.sampling import MultiTurnStrategy
from shop import MODEL_URL, TASK, get_stock

from mellow.integrations.mellea import register

register()

with start_session("openai", "gpt-4o", ctx=ChatContext(), base_url=f"{MODEL_URL}/v1") as session:
    tools = {ModelOption.TOOLS: [MelleaTool.from_callable(get_stock)]}
    answer = session.instruct(TASK, model_options=tools, tool_calls=True, strategy=None)
    for result in call_tools(answer, session.backend):
        session.ctx = session.ctx.add(result)
    is_short = req("Be brief", validation_fn=simple_validate(lambda text: len(text) < 20))
    print(
        session.instruct(
            "Sum it up.", requirements=[is_short], strategy=MultiTurnStrategy(loop_budget=3)
        )
    )
