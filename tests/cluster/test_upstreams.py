"""`--upstream`, with real nodes in front of mock engines and of llama-server."""

import json
import re
import signal
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import anthropic
import openai
import pytest
from openai.types.responses import ResponseErrorEvent
from support.engines import (
    Call,
    LlamaServer,
    MockEngine,
    chat_only,
    find_llama_server,
    llama_server,
    write_tiny_gguf,
)
from support.nodes import MODELS, PATIENCE_S, Node, events, refusal, wait_for

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


def chat(**fields):
    return {"model": "mock", "messages": HELLO, "max_tokens": 3, **fields}


def text_of(stream):
    return "".join(event["choices"][0]["delta"].get("content") or "" for event in stream)


def wait_for_states(node, *states):
    wait_for(lambda: sorted(each["state"] for each in node.instances()) == sorted(states), states)


def served_names(node):
    return {model["id"] for model in node.ask("/v1/models").body["data"]}


def wait_for_engines(node, count, name="mock"):
    wait_for_states(node, *["online"] * count)
    wait_for(lambda: name in served_names(node), name)
    return node


def configured(folder, **upstream):
    path = folder / "troupe.json"
    path.write_text(json.dumps({"upstream": [upstream]}))
    return ["--config", path]


@pytest.fixture
def start_engine():
    with ExitStack() as engines:
        yield lambda *answer: engines.enter_context(MockEngine(*answer))


@pytest.fixture
def engine(start_engine):
    return start_engine()


@pytest.fixture
def serve(start_node):
    """Starts one node in front of the engines."""

    def start(*engines, flags=()):
        urls = [part for each in engines for part in ("--upstream", each.url)]
        return wait_for_engines(start_node(*urls, *flags), len(engines))

    return start


@pytest.fixture
def cluster_address(cluster):
    return cluster.new_endpoint()


@pytest.fixture(params=["one node", "through a front door"])
def door(request, engine, serve, start_node, cluster_address):
    """The node that clients of `engine` talk to."""
    if request.param == "one node":
        return serve(engine)
    serve(engine, flags=["--cluster", cluster_address])
    return wait_for_engines(start_node("--cluster", "127.0.0.1:0", "--join", cluster_address), 1)


def test_a_limit_under_its_new_name_reaches_an_engine_that_knows_only_the_old_one(door):
    request = {"model": "mock", "messages": HELLO, "max_completion_tokens": 3}
    choice = door.client.chat.completions.create(**request).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("w w w ", "length")
    *stream, done = events(door.send(CHAT, {**request, "stream": True}).getresponse())
    assert (text_of(stream), done) == ("w w w ", "[DONE]")
    door.wait_for_load(served=2, running=0)


def test_an_engine_that_refuses_both_limits_is_sent_the_clients_own(engine, door):
    def as_openai(call):
        if "max_tokens" not in call.body:
            return call.chat()
        message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        return call.reply({"error": {"message": message}}, 400)

    engine.answer = as_openai
    request = {"model": "mock", "messages": HELLO, "max_completion_tokens": 3}
    assert [door.ask(CHAT, request).status for _ in range(3)] == [200] * 3
    assert [json.loads(body) for _, _, body in engine.requests[1:]] == [request] * 3
    assert door.ask(CHAT, chat()).status == 400 and len(engine.requests) == 5


def test_another_complaint_about_the_limit_does_not_lift_it(engine, serve):
    engine.answer = lambda call: call.reply({"error": {"message": "max_tokens is too high"}}, 400)
    request = {"model": "mock", "messages": HELLO, "max_completion_tokens": 3}
    node = serve(engine)
    assert node.ask(CHAT, request).status == 400 and len(engine.requests) == 1
    engine.answer = lambda call: call.reply({"error": {"message": f"bad: {call.text}"}}, 400)
    assert node.ask(CHAT, request).status == 400
    engine.answer = Call.chat
    assert node.ask(CHAT, request).body["choices"][0]["message"]["content"] == "w w w "


def test_only_inference_routes_are_relayed(engine, door):
    for path in ["/v1/load_lora_adapter", "/v1/responses/1/cancel", "/api/delete"]:
        assert "'routes'" in door.ask(path, chat()).error(404)["message"]
    assert not engine.requests and door.instances()[0]["state"] == "online"
    for path in ["/v1/responses", "/v1/messages", "/v1/rerank"]:
        assert door.ask(path, chat()).status == 200


def test_a_setting_adds_routes(engine, start_node, tmp_path):
    flags = configured(tmp_path, url=engine.url, routes=["/v1/classify/", "/pooling"])
    node = wait_for_engines(start_node(*flags), 1)
    paths = ["/v1/classify", "/pooling", CHAT, "/v1/load_lora_adapter"]
    assert [node.ask(path, chat()).status for path in paths] == [200, 200, 200, 404]
    assert [path for path, _, _ in engine.requests] == paths[:3]
    assert "'classify' in routes" in refusal(
        *configured(tmp_path, url=engine.url, routes="classify")
    )


def test_a_name_may_leave_out_ollamas_default_tag(engine, start_node, tmp_path):
    engine.models = ["llama3.2:latest", "llama3.2:1b", "qwen3:latest", "gemma:4b"]
    node = start_node(*configured(tmp_path, url=engine.url, models={"qwen3": "chat"}))
    wait_for_engines(node, 4, "chat")
    assert [node.ask(CHAT, chat(model=name)).status for name in ["llama3.2", "chat"]] == [200] * 2
    assert [json.loads(body)["model"] for _, _, body in engine.requests] == engine.models[::2]
    assert node.client.models.retrieve("llama3.2").id == "llama3.2:latest"
    assert node.ask(CHAT, chat(model="gemma")).error(404) and "does not list" not in node.log


def breaks_off_after(*sent):
    def answer(call):
        call.begin_events()
        for event in sent:
            call.send_chunk(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n")
        call.crash()

    return answer


def test_anthropics_sdk_sees_that_a_stream_broke_off(engine, serve):
    delta = {"type": "text_delta", "text": "a"}
    engine.answer = breaks_off_after({"type": "content_block_delta", "index": 0, "delta": delta})
    client = anthropic.Anthropic(base_url=serve(engine).url, api_key="unused", max_retries=0)
    stream = client.messages.create(**chat(stream=True))
    assert next(stream).delta.text == "a"
    with pytest.raises(anthropic.APIStatusError, match="broke off"):
        next(stream)


def test_a_broken_stream_of_responses_ends_in_their_error_event(engine, serve):
    engine.answer = breaks_off_after({"type": "response.output_text.delta", "sequence_number": 0})
    node = serve(engine)
    request = {"model": "mock", "input": "Hello", "stream": True}
    *_, name, data, _ = node.send("/v1/responses", request).getresponse().read().splitlines()
    event = ResponseErrorEvent.model_validate_json(data.removeprefix(b"data: "))
    assert (name, event.sequence_number) == (b"event: error", 1)
    with pytest.raises(openai.APIError, match="broke off"):
        list(openai.OpenAI(base_url=f"{node.url}/v1", api_key="unused").responses.create(**request))


def test_connections_to_an_engine_outlast_a_lull(engine, serve):
    node = serve(engine)

    def connections_of_burst(size):
        together, used = threading.Barrier(size), set()

        def answer(call):
            used.add(call.connection)
            together.wait(PATIENCE_S)
            call.chat()

        engine.answer = answer
        with ThreadPoolExecutor(size) as pool:
            assert set(pool.map(lambda _: node.ask(CHAT, chat()).status, range(size))) == {200}
        return used

    first = connections_of_burst(16)
    for _ in range(16):
        connections_of_burst(1)
    # A health check may hold one.
    assert len(first & connections_of_burst(16)) >= 15


def test_only_the_name_and_the_key_change_on_the_way(engine, start_node, tmp_path):
    body = '{ "model" : "%s", "x":[0.12345678901234567890123, 1E400], "y":{"model":"keep"} }'
    engine.answer = lambda call: call.reply(call.text.encode())
    url = engine.url.replace("//", "//user:hidden@") + "/v1/"
    flags = configured(tmp_path, url=url, api_key_env="KEY", models={"mock": "public"})
    node = wait_for_engines(start_node(*flags, env={"KEY": "engine-secret"}), 1, "public")
    reply = node.client.with_options(api_key="client-secret").post(
        "/embeddings", content=(body % "public").encode(), cast_to=bytes
    )
    assert reply.decode() == body % "public"
    [(path, headers, sent)] = engine.requests
    assert (path, sent) == ("/v1/embeddings", body % "mock")
    assert headers["Authorization"] == "Bearer engine-secret"
    assert "client-secret" not in str(headers)
    assert node.instances()[0]["device"] == engine.url
    assert "secret" not in node.log and "hidden" not in node.log
    node.ask(CHAT, chat()).error(404)


def test_a_path_cannot_reach_beyond_the_engines_api(engine, serve):
    node = serve(engine)
    for path in ["/v1/../sleep", "/v1/%2e%2e/sleep"]:
        node.ask(path, chat()).error(404)
    assert not engine.requests


def test_client_errors_are_passed_on_with_no_retry_and_no_ban(engine, door):
    engine.answer = lambda call: call.refuse(400)
    for _ in range(50):
        assert door.ask(CHAT, chat()).error(400)["message"] == "mock 400"
        assert door.instances()[0]["state"] == "online"
    assert len(engine.requests) == 50
    engine.answer = Call.chat
    assert door.ask(CHAT, chat()).status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_closes_the_connection_to_the_engine(engine, door, stream):
    def stall(call):
        if stream:
            call.begin_stream()
            call.send_delta({"content": "a"})
        call.hang()

    engine.answer = stall
    client = door.send(CHAT, chat(stream=stream))
    wait_for(lambda: engine.busy, "the request")
    door.wait_for_load(running=1)
    client.close()
    wait_for(lambda: not engine.busy, "the connection to close")
    door.wait_until_idle()
    assert door.instances()[0]["state"] == "online"


def crash_after_role(call):
    call.begin_stream()
    call.crash()


@pytest.mark.parametrize(
    "fault",
    [Call.crash, crash_after_role, lambda call: call.refuse(500), lambda call: call.refuse(429)],
    ids=["crash", "crash after the role", "500", "429"],
)
def test_before_the_first_token_another_engine_takes_over(start_engine, serve, fault):
    faulty = start_engine(fault)
    node = serve(faulty, start_engine(), flags=["--balancer", "round-robin"])
    for _ in range(4):
        *stream, done = events(node.send(CHAT, chat(stream=True)).getresponse())
        assert (len(stream), text_of(stream), done) == (5, "w w w ", "[DONE]")
    assert faulty.requests


@pytest.mark.parametrize("status", [429, 500, 503])
def test_with_no_other_engine_the_client_gets_the_refusal(engine, serve, status):
    engine.answer = lambda call: call.refuse(status, retry_after="7")
    node = serve(engine)
    reply = node.ask(CHAT, chat())
    assert reply.error(status)["message"] == f"mock {status}"
    assert reply.headers["Retry-After"] == "7"
    assert len(engine.requests) == 1
    assert node.instances()[0]["state"] == "online"


def test_a_request_that_fails_everywhere_bans_nobody(start_engine, serve):
    engines = [start_engine(lambda call: call.refuse(500)) for _ in range(3)]
    node = serve(*engines)
    assert node.ask(CHAT, chat()).error(500)["message"] == "mock 500"
    assert [len(each.requests) for each in engines] == [1] * 3
    assert [each["state"] for each in node.instances()] == ["online"] * 3
    assert "failed under it" not in node.log


def test_an_engine_is_banned_for_a_request_that_another_can_do(start_engine, serve):
    engines = [start_engine(lambda call: call.refuse(500)), start_engine()]
    node = serve(*engines, flags=["--balancer", "round-robin"])
    assert [node.ask(CHAT, chat()).status for _ in range(2)] == [200] * 2
    node.wait_for_log("an instance failed under it: it answered with status 500")


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_leaves_a_silent_engine_that_fails_its_health_check(start_engine, serve, stream):
    engines = [start_engine(Call.hang), start_engine(Call.hang)]
    client = serve(*engines).send(CHAT, chat(stream=stream))
    silent = wait_for(lambda: next((each for each in engines if each.busy), None), "the request")
    engines[engines[0] is silent].answer = Call.chat
    silent.health = 503
    response = client.getresponse()
    assert response.status == 200 and b"w " in response.read()
    wait_for(lambda: not silent.busy, "the connection to close")


def test_connections_to_an_engine_are_kept_alive(engine, serve):
    engine.answer = Call.hang
    client = serve(engine).send(CHAT, chat())
    [call] = wait_for(lambda: set(engine.busy), "the request")
    ends = [f"0100007F:{port:04X}" for port in (call.client_address[1], engine.server_port)]

    def timer():
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return next((row[5][:2] for row in rows if row[1:3] == ends), None)

    wait_for(lambda: timer() == "02", "the kernel's keep-alive timer")
    client.close()


def token_counts(node):
    [service] = node.ask("/status").body["services"]
    return [service[f"{kind}_tokens"] for kind in ("prompt", "cached", "completion")]


def test_tokens_are_counted_from_the_engines_usage(engine, serve):
    engine.answer = chat_only(lambda call: call.complete({"content": "a"}, {"content": "b"}))
    node = serve(engine)
    assert node.ask(CHAT, chat()).status == 200
    assert token_counts(node) == [20, 8, 2]
    for options in [{}, {"stream_options": {"include_usage": False}}]:
        *stream, _ = events(node.send(CHAT, chat(stream=True, **options)).getresponse())
        assert len(stream) == 4 and not any("usage" in event for event in stream)
    asking = chat(stream=True, stream_options={"include_usage": True})
    *_, last, _ = events(node.send(CHAT, asking).getresponse())
    assert last["usage"]["completion_tokens"] == 2
    assert b"message_stop" in node.send("/v1/messages", chat(stream=True)).getresponse().read()
    assert token_counts(node) == [100, 40, 10]
    wait_for(lambda: node.log.count("20 tokens in (8 cached), 2 out") == 5, "the log")
    page = urllib.request.urlopen(f"{node.url}/metrics").read().decode()
    assert re.search(r"^troupe_completion_tokens_total\{.*mock.*\} 10$", page, re.MULTILINE)


def test_a_conversation_stays_with_its_engine(start_engine, serve):
    engines = [start_engine() for _ in range(3)]
    node = serve(*engines)
    messages = [{"role": "user", "content": "a" * 100_000}]
    for _ in range(12):
        assert node.ask(CHAT, chat(messages=messages)).status == 200
        messages += [{"role": "assistant", "content": "w w w "}, *HELLO]
    assert sorted(len(each.requests) for each in engines) == [0, 0, 12]


@pytest.mark.parametrize("end", [Call.crash, lambda call: call.send_chunk("")])
def test_a_stream_that_breaks_off_ends_in_an_error_and_is_not_repeated(start_engine, serve, end):
    def break_off(call):
        call.begin_stream()
        call.send_delta({"content": "a"})
        call.send_chunk('data: {"choices":[{"del')
        end(call)

    engines = [start_engine(break_off), start_engine(break_off)]
    *stream, last = events(serve(*engines).send(CHAT, chat(stream=True)).getresponse())
    assert text_of(stream) == "a"
    assert last["error"]["type"] == "server_error"
    assert sum(len(each.requests) for each in engines) == 1


def test_a_silent_engine_is_given_up_at_the_request_timeout(engine, serve):
    engine.answer = Call.hang
    error = serve(engine, flags=["--request-timeout", "300ms"]).ask(CHAT, chat()).error(503)
    assert "--request-timeout" in error["message"]
    wait_for(lambda: not engine.busy, "the connection to close")


def test_a_client_that_stops_reading_holds_the_engine_back_and_nobody_else(engine, door):
    word, count = "x" * 10_000, 10_000
    engine.answer = lambda call: call.chat(word)
    slow = door.send(CHAT, chat(stream=True, max_tokens=count)).getresponse()

    def stands_still():
        before = engine.bytes_streamed
        for _ in range(50):
            assert door.ask(CHAT, chat()).status == 200
        return engine.bytes_streamed == before

    wait_for(stands_still, "the engine to be held back")
    assert engine.bytes_streamed < len(word) * count / 2  # The rest is the kernel's buffers.
    assert sum(len(text_of([each])) for each in events(slow) if each != "[DONE]") == 10**8


def test_health_and_models_follow_the_engines_list(engine, start_node):
    engine.health = 503
    node = start_node("--upstream", engine.url)
    node.wait_for_log("is failing: /v1/models answered with status 503")
    engine.health = 200
    wait_for_engines(node, 1)
    engine.models = ["other"]
    wait_for(lambda: [each["service"] for each in node.instances()] == ["other"], "the new list")
    wait_for_engines(node, 1, "other")
    assert node.ask(CHAT, chat(model="other")).status == 200
    engine.health = 401
    wait_for(lambda: "api_key_env" in json.dumps(node.instances()), "the problem to be shown")
    waiting = node.send(CHAT, chat(model="other"))
    engine.health = 200
    assert waiting.getresponse().status == 200


def test_a_native_model_never_shares_its_name_with_an_engine(engine, start_node):
    node = start_node(MODELS / "llama", "--alias", "mock", "--upstream", engine.url)
    node.wait_for_log("is online")
    for _ in range(4):
        node.complete(model="mock", prompt="a", max_tokens=1)
    assert not engine.requests


def test_a_stopping_node_lets_its_relays_finish(engine, serve):
    release = threading.Event()
    engine.answer = lambda call: release.wait(PATIENCE_S) and call.chat()
    node = serve(engine)
    client = node.send(CHAT, chat())
    wait_for(lambda: engine.busy, "the request")
    node.process.terminate()
    wait_for_states(node, "draining")
    release.set()
    assert json.load(client.getresponse())["choices"][0]["message"]["content"] == "w w w "
    assert node.process.wait(PATIENCE_S) == 0


def test_the_work_of_a_dead_front_door_is_dropped(engine, serve, cluster_address):
    engine.answer = Call.hang
    node = serve(engine, flags=["--cluster", cluster_address])
    front = Node("--cluster", "127.0.0.1:0", "--join", cluster_address)
    try:
        client = wait_for_engines(front, 1).send(CHAT, chat())
        wait_for(lambda: engine.busy, "the request")
    finally:
        front.process.kill()
        front.process.wait()
    wait_for(lambda: not engine.busy, "the connection to close")
    node.wait_until_idle()
    client.close()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_waiting_request_outlives_the_node_of_its_engine(
    start_engine, start_node, cluster_address, stop
):
    silent = start_engine(Call.hang)
    front = start_node("--cluster", cluster_address)
    joining = ["--cluster", "127.0.0.1:0", "--join", cluster_address]
    doomed = Node(*joining, "--upstream", silent.url, "--drain-timeout", "100ms")
    try:
        client = wait_for_engines(front, 1).send(CHAT, chat())
        wait_for(lambda: silent.busy, "the request")
    finally:
        doomed.process.send_signal(stop)
        doomed.process.wait(PATIENCE_S)
    start_node(*joining, "--upstream", start_engine().url)
    assert json.load(client.getresponse())["choices"][0]["message"]["content"] == "w w w "


def test_settings_that_cannot_work_are_refused_at_start_up(tmp_path):
    assert "http://" in refusal("--upstream", "localhost:8000")
    assert "hidden" not in refusal("--upstream", "http://user:hidden@127.0.0.1:port")
    url = "http://127.0.0.1:1"
    assert "UNSET_KEY" in refusal(*configured(tmp_path, url=url, api_key_env="UNSET_KEY"))
    assert "renamed to c" in refusal(*configured(tmp_path, url=url, models={"a": "c", "b": "c"}))


def test_llama_server_answers_as_it_does_directly(start_node, tmp_path):
    program = find_llama_server()
    write_tiny_gguf(tmp_path / "tiny.gguf")
    with llama_server(program, tmp_path / "tiny.gguf") as server:
        wait_for(server.is_ready, "llama-server")
        flags = configured(tmp_path, url=server.url, api_key_env="KEY", models={"tiny-gguf": "t"})
        node = wait_for_engines(start_node(*flags, env={"KEY": LlamaServer.KEY}), 1, "t")
        request = {"model": "t", "messages": HELLO, "temperature": 0, "max_completion_tokens": 8}
        direct = server.ask(CHAT, request)["choices"][0]["message"]["content"]

        reply = node.client.chat.completions.create(**request)
        assert (reply.model, reply.usage.completion_tokens) == ("t", 8)
        assert reply.choices[0].message.content == direct
        *stream, done = events(node.send(CHAT, {**request, "stream": True}).getresponse())
        assert (text_of(stream), done) == (direct, "[DONE]")
        assert {event["model"] for event in stream} == {"t"}
        typed = {"model": "t", "input": "a", "temperature": 0, "max_output_tokens": 2}
        last = node.send("/v1/responses", {**typed, "stream": True}).getresponse().readlines()[-2]
        assert json.loads(last.removeprefix(b"data: "))["response"]["model"] == "t"

        assert node.ask(CHAT, {"model": "t", "messages": 3}).status == 400
        assert node.ask("/v1/embeddings", {"model": "t", "input": "a"}).status == 501
        assert node.instances()[0]["state"] == "online"

        endless = {**request, "max_completion_tokens": 60_000, "stream": True}
        with node.client.chat.completions.create(**endless) as abandoned:
            next(abandoned)
        wait_for(lambda: not server.ask("/slots")[0]["is_processing"], "the slot to be free")
        assert server.ask("/slots")[0]["next_token"][0]["n_decoded"] < 60_000

        killed = node.client.chat.completions.create(**endless)
        next(killed)
        server.process.kill()
        with pytest.raises(openai.APIError, match="broke off"):
            list(killed)
