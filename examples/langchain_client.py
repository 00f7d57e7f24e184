"""Usage: langchain_client.py [URL]

Chat, streaming, tools, structured output and embeddings through LangChain. It needs the package
langchain-openai, and a cluster that serves the models "smol" and "minilm"; see docs/clients.md."""

import sys

from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel, SecretStr


class Country(BaseModel):
    capital: str
    language: str


def weather(city: str) -> str:
    """Gives today's weather in a city."""
    return f"It is snowing in {city}."


def main(url: str = "http://127.0.0.1:8080") -> None:
    base_url, key = f"{url}/v1", SecretStr("unused")
    chat = ChatOpenAI(
        model="smol",
        base_url=base_url,
        api_key=key,
        temperature=0,
        max_completion_tokens=60,
        stream_usage=True,
    )
    question = "What is the capital of France?"
    print("chat:", chat.invoke(question).content)
    print("stream:", [chunk.content for chunk in chat.stream(question)])
    print("structured:", chat.with_structured_output(Country).invoke("Describe France in JSON."))

    tool = StructuredTool.from_function(weather)
    asked = HumanMessage("What is the weather in Oslo?")
    calling = chat.bind_tools([tool], tool_choice="weather").invoke([asked])
    print("calls:", calling.tool_calls)
    results = [tool.invoke(call) for call in calling.tool_calls]
    print("answer:", chat.bind_tools([tool]).invoke([asked, calling, *results]).content)

    # Without the last setting, LangChain sends the token ids of another model.
    embeddings = OpenAIEmbeddings(
        model="minilm", base_url=base_url, api_key=key, check_embedding_ctx_length=False
    )
    print("embeddings:", [len(each) for each in embeddings.embed_documents(["A cat.", "A dog."])])


if __name__ == "__main__":
    main(*sys.argv[1:])
