from mellow.capture.providers.listing import list_models
from mellow.capture.providers.provider import Provider


async def test_a_bare_array_is_a_list_and_only_some_of_it_can_chat(core, upstream):
    names = ["gpt-3.5-turbo-instruct", "veo-3.0-generate-001", "mistral-ocr-latest"]
    names += ["meta-llama/llama-prompt-guard-2-22m", "Llama-3.3-70B-Instruct-Turbo", "gpt-4o"]
    upstream.model_list = [
        {"id": "paints", "type": "image"},
        {"id": "sings", "architecture": {"output_modalities": ["audio"]}},
        {"id": "fills", "capabilities": {"completion_chat": False}},
        {"name": "models/films", "supportedGenerationMethods": ["predictLongRunning"]},
        *({"id": name, "type": "chat"} for name in names),
    ]
    listing = await list_models(core.sender, Provider("p", "openai", upstream.url), None)
    assert (listing.problem, len(listing.models)) == (None, 10)
    assert listing.chat_models == names[-2:]
