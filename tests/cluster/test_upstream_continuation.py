"""Replies that outlive their upstream engines: mocks of vLLM and SGLang, and real llama-servers."""

import json
from contextlib import ExitStack
from itertools import islice

import anthropic
import openai
import pytest
from support.engines import (
    Call,
    LlamaServer,
    MockEngine,
    find_llama_server,
    llama_server,
    write_tiny_gguf,
)
from support.nodes import ROOT, events, wait_for
from support.prefilling_engines import SCRIPT, PrefillingEngine

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
PROMPT = "user:Hello<|end|>assistant:"
USAGE = {"stream_options": {"include_usage": True}}


@pytest.fixture
def stack():
    with ExitStack() as entered:
        yield entered


@pytest.fixture
def serve(start_node, tmp_path):
    def start(*engines):
        upstreams = [
            {"url": each.url, "api_key_env": "KEY", "models": {"tiny-gguf": "mock"}}
            for each in engines
        ]
        (tmp_path / "troupe.json").write_text(json.dumps({"upstream": upstreams}))
        node = start_node("--config", tmp_path / "troupe.json", env={"KEY": LlamaServer.KEY})
        online = ["online"] * len(engines)
        wait_for(lambda: [each["state"] for each in node.instances()] == online, "the engines")
        wait_for(lambda: node.ask("/v1/models").body["data"], "the model")
        return node

    return start


def cut_in_an_event(call):
    call.send_chunk('data: {"choices":[{"del')
    call.crash()


def report_dead_workers(call):
    call.send_chunk('data: {"error":{"message":"EngineCore died","code":500}}\n\ndata: [DONE]\n\n')
    call.send_chunk("")


def break_streams(engines, *places, how=cut_in_an_event):
    """The next streams, whichever engines get them, break after so many tokens each."""
    pending = list(places)

    def fault(call, tokens):
        if pending[:1] != [tokens]:
            return False
        del pending[0]
        how(call)
        return True

    for engine in engines:
        engine.fault = fault
    return pending


@pytest.fixture
def pool(stack):
    return lambda *owners: [stack.enter_context(PrefillingEngine(owner)) for owner in owners]


def stream(node, path=CHAT, **fields):
    prompt = {"messages": HELLO} if path == CHAT else {"prompt": PROMPT}
    request = {"model": "mock", **prompt, "stream": True, "temperature": 0, **fields}
    return events(node.send(path, request).getresponse())


def choices(chunks):
    return [choice for chunk in chunks for choice in chunk["choices"]]


def text_of(chunks):
    return "".join(
        (each["delta"].get("content") if "delta" in each else each["text"]) or ""
        for each in choices(chunks)
    )


def whole(received):
    """The text, finish reason and counts of a stream, which must look like one engine's."""
    *chunks, done = received
    assert done == "[DONE]"
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert not any("role" in each.get("delta", {}) for each in choices(chunks)[1:])
    [finish] = [each["finish_reason"] for each in choices(chunks) if each["finish_reason"]]
    kinds = ("prompt_tokens", "completion_tokens", "total_tokens")
    counts = [[chunk["usage"][kind] for kind in kinds] for chunk in chunks if "usage" in chunk]
    return text_of(chunks), finish, counts


def token_counts(node):
    [service] = node.ask("/status").body["services"]
    return service["prompt_tokens"], service["completion_tokens"]


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
@pytest.mark.parametrize("path", [CHAT, "/v1/completions"])
@pytest.mark.parametrize("how", [cut_in_an_event, report_dead_workers])
def test_a_reply_outlives_two_engines(pool, serve, owner, path, how):
    engines = pool(owner, owner, owner)
    node = serve(*engines)
    unbroken = whole(stream(node, path, **USAGE))
    pending = break_streams(engines, 5, 3, how=how)
    assert whole(stream(node, path, **USAGE)) == unbroken and not pending
    assert token_counts(node) == (2 * len(PROMPT), 2 * len(unbroken[0]))


@pytest.mark.parametrize("limit", [5, 6, 12])
def test_the_limit_covers_the_whole_reply(pool, serve, limit):
    engines = pool("vllm", "vllm")
    node = serve(*engines)
    pending = break_streams(engines, 5)
    assert whole(stream(node, max_completion_tokens=limit)) == (SCRIPT[:limit], "length", [])
    assert token_counts(node) == (len(PROMPT), limit) and not pending


@pytest.mark.parametrize("place", [4, 9, 10])
def test_white_space_that_a_template_trims_is_not_repeated(pool, serve, place):
    engines = pool("vllm", "vllm")
    for engine in engines:
        engine.trims = True
    node = serve(*engines)
    unbroken = whole(stream(node, **USAGE))
    pending = break_streams(engines, place)
    assert whole(stream(node, **USAGE)) == unbroken and not pending


def test_the_clients_own_prefill_is_extended(pool, serve):
    engines = pool("sglang", "sglang")
    pending = break_streams(engines, 3)
    messages = [*HELLO, {"role": "assistant", "content": SCRIPT[:2]}]
    received = stream(serve(*engines), messages=messages, continue_final_message=True)
    assert whole(received)[0] == SCRIPT[2:] and not pending


def test_a_reply_leaves_an_engine_that_goes_silent(pool, serve):
    engines = pool("vllm", "vllm")

    def freeze(call):
        call.server.pages, call.server.health = {}, 503
        call.hang()

    pending = break_streams(engines, 5, how=freeze)
    assert whole(stream(serve(*engines)))[0] == SCRIPT and not pending


@pytest.mark.parametrize("flaw", ["starts afresh", "other weights", "other kind", "schema"])
@pytest.mark.parametrize("owner", ["vllm", "sglang"])
def test_where_going_on_is_unsafe_the_stream_ends_in_an_error(stack, serve, owner, flaw):
    other = PrefillingEngine(
        {"vllm": "sglang", "sglang": "vllm"}[owner] if flaw == "other kind" else owner,
        "org/tuned" if flaw == "other weights" else "org/model",
    )
    engines = [stack.enter_context(each) for each in (PrefillingEngine(owner), other)]
    for engine in engines:
        engine.continues = flaw != "starts afresh"
    break_streams(engines, 5, how=report_dead_workers)
    fields = {"response_format": {"type": "json_object"}} if flaw == "schema" else {}
    *chunks, last = stream(serve(*engines), **fields)
    assert text_of(chunks) == SCRIPT[:5] and "EngineCore died" in last["error"]["message"]
    assert [path for each in engines for path, _, _ in each.requests].count(CHAT) == 1


def message_from(node, **fields):
    client = anthropic.Anthropic(base_url=node.url, api_key="unused", max_retries=0)
    request = {"model": "mock", "messages": HELLO, "max_tokens": 40, **fields}
    with client.messages.stream(**request, extra_body={"temperature": 0}) as received:
        types = [event.type for event in received]
        message = received.get_final_message()
    assert types.count("message_start") == 1
    assert types.count("content_block_stop") == len(message.content)
    usage = message.usage
    blocks = [getattr(block, block.type) for block in message.content]
    return blocks, usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens


def response_from(node, **fields):
    client = openai.OpenAI(base_url=f"{node.url}/v1", api_key="unused", max_retries=0)
    request = {"model": "mock", "input": "Hello", "max_output_tokens": 40, "temperature": 0}
    received = list(client.responses.create(**request, **fields, stream=True))
    last = received[-1].response
    assert last.id == received[0].response.id
    assert {each.item_id for each in received if hasattr(each, "item_id")} == {
        item.id for item in last.output
    }
    texts = [item.content[0].text for item in last.output]
    assert "".join(each.delta for each in received if hasattr(each, "delta")) == "".join(texts)
    return texts, last.usage.input_tokens, last.usage.output_tokens


@pytest.mark.parametrize("ask", [message_from, response_from])
def test_a_bridged_reply_goes_on(pool, serve, ask):
    engines = pool("vllm", "vllm")
    pending = break_streams(engines, 5)
    assert ask(serve(*engines)) == ([SCRIPT], len(PROMPT), len(SCRIPT)) and not pending


@pytest.fixture
def llama_servers(stack, tmp_path):
    def start(*flags):
        write_tiny_gguf(tmp_path / "tiny.gguf")
        program = find_llama_server()
        servers = [
            stack.enter_context(llama_server(program, tmp_path / "tiny.gguf", *flags))
            for _ in range(2)
        ]
        wait_for(lambda: all(each.is_ready() for each in servers), "llama-server")
        return servers

    return start


@pytest.fixture
def cuttable(stack):
    """Puts a proxy before each server. The next streams break after the events in `cuts`."""

    def start(servers, cuts):
        def proxy(server):
            def answer(call: Call):
                server.answer(call, cuts.pop() if cuts and call.body.get("stream") else None)

            engine = stack.enter_context(MockEngine(answer))
            engine.pages = {path: server.ask(path) for path in ("/v1/models", "/props")}
            return engine

        return [proxy(each) for each in servers]

    return start


def test_a_reply_outlives_a_killed_llama_server(llama_servers, serve):
    servers = llama_servers()
    request = {"messages": HELLO, "temperature": 0, "max_tokens": 30}
    start = servers[0].ask(CHAT, request)["choices"][0]["message"]["content"]
    node = serve(*servers)
    received = stream(node, max_tokens=60_000)
    chunks = list(islice(received, 31))
    busy, idle = sorted(servers, key=lambda each: not each.ask("/slots")[0]["is_processing"])
    busy.process.kill()
    while not idle.ask("/slots")[0]["is_processing"]:
        chunks.append(next(received))
    written = idle.ask("/slots")[0]
    chunks += islice(received, 60_000 - written["params"]["n_predict"] + 50 - len(chunks))
    assert written["params"]["n_predict"] <= 60_000 - 30
    assert text_of(chunks).startswith(start) and len({each["id"] for each in chunks}) == 1
    assert len(text_of(chunks)) == len(chunks) - 1


def test_llama_server_goes_on_as_if_unbroken_in_every_protocol(llama_servers, cuttable, serve):
    cuts = []
    node = serve(*cuttable(llama_servers(), cuts))
    for ask in [
        lambda: whole(stream(node, max_tokens=40, **USAGE)),
        lambda: whole(stream(node, max_tokens=40)),
        lambda: whole(stream(node, "/v1/completions", max_tokens=40)),
        lambda: message_from(node),
        lambda: response_from(node),
    ]:
        wait_for(lambda: {each["state"] for each in node.instances()} == {"online"}, "no ban")
        before = token_counts(node)
        unbroken = ask()
        prompt = token_counts(node)[0] - before[0]
        cuts.append(15)
        assert ask() == unbroken and not cuts
        assert token_counts(node) == (before[0] + 2 * prompt, before[1] + 80) and prompt > 0


def test_llama_server_goes_on_within_a_thought(llama_servers, cuttable, serve):
    """The template opens a thought, which this model never closes."""
    template = (ROOT / "tests/data/thought_templates/qwen3_5.jinja").read_text()
    cuts = []
    node = serve(*cuttable(llama_servers("--chat-template", template), cuts))

    def chat():
        *chunks, _ = stream(node, max_tokens=40)
        return "".join(each["delta"].get("reasoning_content", "") for each in choices(chunks))

    for ask in [
        chat,
        lambda: message_from(node, thinking={"type": "adaptive"}),
        lambda: response_from(node),
    ]:
        wait_for(lambda: {each["state"] for each in node.instances()} == {"online"}, "no ban")
        unbroken = ask()
        cuts.append(15)
        assert ask() == unbroken and unbroken and not cuts


def test_a_thought_that_was_sent_as_text_does_not_become_an_answer(llama_servers, cuttable, serve):
    """The template opens a thought, and would close it before a prefilled text."""
    template = (ROOT / "tests/data/thought_templates/qwen3_5.jinja").read_text()
    servers = llama_servers("--chat-template", template, "--reasoning-format", "none")
    *chunks, last = stream(serve(*cuttable(servers, [15])), max_tokens=40)
    assert last != "[DONE]" and "broke off" in last["error"]["message"]
    assert len(text_of(chunks).removeprefix("<think>\n")) <= 14


def test_a_llama_server_that_would_start_afresh_is_not_used(llama_servers, cuttable, serve):
    """Without Jinja, some versions end the prefilled message's turn."""
    servers = llama_servers("--no-jinja")
    prefilled = {"messages": [*HELLO, {"role": "assistant", "content": "ab"}]}
    if servers[0].ask("/apply-template", prefilled)["prompt"].endswith("ab"):
        pytest.skip("this llama-server goes on from a prefill without Jinja too")
    *chunks, last = stream(serve(*cuttable(servers, [15])), max_tokens=40)
    assert len(text_of(chunks)) == 14 and "broke off" in last["error"]["message"]
