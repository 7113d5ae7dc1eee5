"""`mellow agent`: writes a starter agent, and lists the agents."""

from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.base.text import one_line
from mellow.cli.help import Command
from mellow.cli.output import JsonFlag, print_json, print_stderr, print_table, write
from mellow.cli.running import run

if TYPE_CHECKING:
    from mellow.base.home import Home
    from mellow.runtime.agents import Agent

app = typer.Typer(help="Create and list agents.", no_args_is_help=True)


@app.command(cls=Command)
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Names the agent and its file.")],
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER/MODEL", help="By default the first one found.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a starter agent, and print its path."""
    from mellow.base.home import Home
    from mellow.runtime.agents import create_agent, unused_agent_name
    from mellow.runtime.fields import is_model_name

    home = Home.find()
    name = unused_agent_name(home.agents_folder, name)
    if model is not None and not is_model_name(model):
        raise UsageError("--model must be provider/model, such as ollama/llama3.2.")
    model = model or run(_first_model(home))
    path = create_agent(home.agents_folder, name, model)
    if as_json:
        print_json({"name": name, "model": model, "path": str(path)})
    else:
        write(bytes(path) + b"\n")
    print_stderr(f'Wrote an agent on {model}. Try it: mellow ask {name} "Hello"')


@app.command("list", cls=Command)
def list_agents(as_json: JsonFlag = False) -> None:
    """List the agents.

    Exits with 2, and says why, if a file cannot be read.
    """
    from mellow.base.home import Home
    from mellow.runtime.agents import load_agents

    agents, problems = load_agents(Home.find().agents_folder)
    if as_json:
        print_json(*map(_as_json, agents))
    elif agents:
        rows = [
            [agent.title, agent.file.model, one_line(agent.file.description, 60)]
            for agent in agents
        ]
        print_table([["NAME", "MODEL", "DESCRIPTION"], *rows])
    elif not problems:
        print_stderr("There are no agents. Write one with `mellow agent new NAME`.")
    if problems:
        raise UsageError("\n".join(problems))


async def _first_model(home: "Home") -> str:
    """The name of the first chat model found, from a local provider if there is one."""
    from mellow.core import open_core

    async with open_core(home) as core:
        listings = await core.catalogue.listings()
    # A starter should not spend money, or send anything away, if it need not.
    for listing in sorted(listings, key=lambda listing: not listing.provider.origin.is_local):
        if listing.chat_models:
            return f"{listing.provider.name}/{listing.chat_models[0]}"
    problems = [
        f"\n{listing.provider.name}: {listing.problem}" for listing in listings if listing.problem
    ]
    raise UsageError(
        f"No model was found. Start Ollama, add a provider to {home.settings_file}, "
        f"or give --model provider/model.{''.join(problems)}"
    )


def _as_json(agent: "Agent") -> dict[str, object]:
    return {
        "name": agent.name,
        "model": agent.file.model,
        "description": agent.file.description,
        "published": agent.file.published,
        "path": str(agent.path),
    }
