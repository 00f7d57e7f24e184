"""The dashboard, in headless Chromium against real nodes."""

import json
import threading
from contextlib import closing

import pytest
from selenium.common.exceptions import JavascriptException
from selenium.webdriver.common.keys import Keys
from support.browser import headless_chromium
from support.clusters import ONE_THREAD, SHORT, steady_load
from support.engines import MockEngine
from support.nodes import MODELS, PATIENCE_S, wait_for

LLAMA = [MODELS / "llama", "--alias", "llama", *ONE_THREAD]
MARKUP = "</option></td><img src=x onerror=alert(1)><script>alert(2)</script>&amp;\"'"
DASH = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"


@pytest.fixture(scope="module")
def chromium():
    with headless_chromium() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    yield chromium
    chromium.driver.get("about:blank")
    assert chromium.faults() == []


@pytest.fixture
def engine():
    with MockEngine() as mock:
        yield mock


def test_the_page_needs_no_key_and_nothing_else_is_opened(start_node):
    node = start_node("--api-key", "sk-right")
    for path, kind in {"/?a=1": "text/html", "/dashboard/main.js": "text/javascript"}.items():
        with closing(node.send(path)) as connection:
            reply = connection.getresponse()
            assert (reply.status, reply.headers.get_content_type()) == (200, kind)
            policy = reply.headers["Content-Security-Policy"]
            assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    for path in ["", "index.html", "../status", "main.js/../../status", "main.jsx"]:
        assert node.ask(f"/dashboard/{path}").error(401)
    assert node.ask("/", {"model": "m"}).error(401)
    assert node.ask("/", {"model": "m"}, {"Authorization": "Bearer sk-right"}).error(405)


def test_it_follows_a_cluster_through_load_and_loss(cluster, page):
    door = cluster.start("door")
    page.open(door.url)
    page.wait_for_texts("#problems li", "This node has found no models.")
    for name, layers in {"b": "1:4", "a": "0:2"}.items():
        cluster.start(name, *cluster.simulated(), "--layers", layers)
    door.wait_for_workers("a", "b")
    page.wait_for_texts(".coverage .span", f"{TIMES}1", f"{TIMES}2", f"{TIMES}1")
    page.wait_for_texts("#problems li")
    assert page.texts("#nodes .node") == ["door", "a", "b"]
    assert page.texts(".layer-map > :not(.coverage)") == ["a", "0:2", "b", "1:4", "4 layers"]
    track, held = (page.find(f".layer-map > :nth-child(4){part}").rect for part in ("", " .span"))
    assert held["x"] - track["x"] == pytest.approx(track["width"] / 4, abs=1)
    assert held["width"] == pytest.approx(track["width"] * 3 / 4, abs=1)

    with steady_load(door, SHORT, 2) as replies:
        wait_for(lambda: not {"0", DASH} & {*page.texts(".reading.main b")}, "every plot to move")
    assert len(page.texts(".plot .line.main")) >= len(page.texts(".plot")) == 5
    page.wait_for_texts(
        ".counts", f"0 open · {len(replies):,} ok · 0 shed · 0 failed · 0 fail-overs"
    )
    page.wait_for_texts("#instances td:nth-child(8)", *[f"{len(replies):,}"] * 2)

    cluster["b"].kill()
    problem = door.wait_for_problem("incomplete")
    wait_for(lambda: page.texts("#problems li").count(problem) == 1, "the problem, once")
    assert page.texts(".coverage .span") == [f"{TIMES}1", "2:4 missing"]
    assert page.texts(".model .state") == ["unavailable"]
    loaded = page.run("return performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded and all(url.startswith(f"{door.url}/") for url in loaded)


def test_rates_and_percentiles_come_from_the_differences_between_polls(start_node, page):
    def poll(tokens, ok, late, counts):
        times = dict.fromkeys(["first_token_s", "token_gap_s", "request_s"], {"counts": counts})
        return {
            "latency_bounds_s": [1, 3],
            "instances": [{"id": n, "service": "m", "generated_tokens": tokens[n]} for n in tokens],
            "services": [{"name": "m", "requests": {"ok": ok, "too_late": late}, **times}],
        }

    polls = [
        (0, poll({"a": 500, "b": 900}, 50, 0, [7, 7, 7])),
        # One instance leaves, and another comes into view with its past.
        (2, poll({"a": 520, "c": 7000}, 56, 2, [9, 13, 7])),
        (4, poll({"a": 540, "c": 7040}, 56, 2, [9, 13, 7])),
        # All that has left the window, and the node's own counters have restarted.
        (24, poll({"a": 640, "c": 7040}, 0, 0, [0, 0, 0])),
        (25, poll({"a": 640, "c": 7040}, 0, 0, [0, 0, 1])),
    ]
    page.open(start_node().url)
    script = """return import("./dashboard/history.js").then(({ History }) => {
        const history = new History();
        for (const poll of arguments[0]) history.add(...poll);
        return history.samples;
    })"""
    samples = page.run(script, polls)
    rates = [(each["tokens"], each["succeeded"], each["lost"]) for each in samples[:3]]
    assert rates == [(10, 3, 1), (20, 1.5, 0.5), (5, 0, 0)]
    # Of 8 values, 2 are below 1 and 6 are spread from 1 to 3.
    assert samples[1]["firstToken"] == pytest.approx({"median": 5 / 3, "p95": 1 + 2 * 5.6 / 6})
    assert [each["firstToken"]["median"] for each in samples[2:]] == [None, 3]


def test_a_reply_names_the_nodes_that_served_it(cluster, page):
    door = cluster.start("door")
    for name, layers in {MARKUP: "0:1", "b": "1:3"}.items():
        cluster.start(name, *LLAMA, "--layers", layers)
    page.open(door.wait_for_workers(MARKUP, "b").url)
    page.say("Hello")
    wait_for(lambda: page.texts(".reply .timing"), "the reply's end")
    assert page.texts(".served-by .node") == [MARKUP, "b"]
    assert page.texts("main img") == []


def test_a_reply_streams_and_the_conversation_is_kept_until_cleared(start_node, engine, page):
    shown = threading.Event()

    def in_two_parts(call):
        call.begin_stream()
        call.send_delta({"reasoning_content": "Hmm."})
        call.send_chunk('data: {"choices": [{"delta": {"content": "Half"}}]}\r\n\r\ndata: {"cho')
        shown.wait(PATIENCE_S)
        call.send_chunk('ices": [{"delta": {"content": " and half"}}]}\n\ndata: [DONE]\n\n')
        call.send_chunk("")

    engine.answer = in_two_parts
    page.open(start_node("--upstream", engine.url).url)
    page.say("One")
    page.wait_for_texts(".writing :is(.reasoning, .content)", "Hmm.", "Half")
    shown.set()
    page.say("Two")
    page.wait_for_texts(".reply:not(.writing) .content", "Half and half", "Half and half")
    page.find("#clear").click()
    page.say("Three")
    page.wait_for_texts(".question, .reply:not(.writing) .content", "Three", "Half and half")
    sent = [json.loads(body) for _, _, body in engine.requests]
    assert [[each["content"] for each in body["messages"]] for body in sent] == [
        ["One"],
        ["One", "Half and half", "Two"],
        ["Three"],
    ]
    assert "return_nodes" not in sent[0]


def test_a_reply_that_is_stopped_refused_or_broken_says_so(start_node, engine, page):
    def begin_and(then):
        def answer(call):
            call.begin_stream()
            call.send_delta({"content": "Well"})
            then(call)

        return answer

    node = start_node("--upstream", engine.url)
    page.open(node.url)
    engine.answer = begin_and(lambda call: call.hang())
    page.say("One")
    page.wait_for_texts(".content", "Well")
    page.find("#stop").click()
    page.wait_for_texts(".timing", "Stopped")
    wait_for(lambda: not engine.busy, "the request to be cancelled")

    engine.answer = lambda call: call.refuse(400)
    page.say("Two")
    page.wait_for_texts(".reply .error", "mock 400")
    assert page.find("#prompt").get_property("value") == "Two"

    engine.answer = begin_and(lambda call: call.send_chunk('data: {"error":{"message":"No"}}\n\n'))
    page.say("")
    page.wait_for_texts(".reply .error", "mock 400", "No")
    node.wait_until_idle()


def test_names_and_output_stay_text_and_fit_a_narrow_screen(start_node, engine, page):
    long_name = "w" * 200
    engine.models = [MARKUP, long_name]
    engine.answer = lambda call: call.chat(MARKUP + long_name)
    page.open(start_node("--name", MARKUP, "--upstream", engine.url).url, width=360)
    page.wait_for_texts(".model h3", MARKUP, long_name)
    page.say(MARKUP)
    page.wait_for_texts(".question, .content", MARKUP, (MARKUP + long_name) * 100)
    hidden = "const [it] = arguments; return it.scrollHeight - it.scrollTop - it.clientHeight"
    wait_for(lambda: page.run(hidden, page.find("#transcript")) < 2, "the end to be in view")
    assert json.loads(engine.requests[0][2])["model"] == MARKUP
    engine.health = 500
    page.wait_for_texts("#instances .state", "banned", "banned")
    ban = f"{MARKUP} on {MARKUP} ({engine.url}) is banned: "
    assert any(each.startswith(ban) and "500" in each for each in page.texts("#problems li"))
    assert page.texts("#nodes .node, #summary bdi") == [MARKUP] * 2
    assert page.run("return document.querySelectorAll('img, script').length") == 2
    assert page.run("return document.documentElement.scrollWidth") <= 360

    # Were a script to slip, the browser itself would refuse.
    with pytest.raises(JavascriptException, match="TrustedHTML"):
        page.run("document.body.innerHTML = '<b>'")
    assert page.faults()


def test_it_asks_for_the_key_and_remembers_it(start_node, page):
    page.open(start_node(*LLAMA, "--api-key", "sk right").url)
    page.wait_for_texts("#connection", "Locked")
    assert page.texts("main, #key-refused") == []
    page.find("#key").send_keys("sk-wrong", Keys.ENTER)
    page.wait_for_texts("#key-refused", "The node refused that key.")
    page.find("#key").send_keys("sk right ", Keys.ENTER)
    page.wait_for_texts(".model h3", "llama")
    page.driver.refresh()
    page.say("Hello")
    wait_for(lambda: page.texts(".reply .timing"), "the reply's end")
    assert "right" not in page.driver.current_url and page.run("return localStorage.length") == 0


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_it_says_when_the_node_is_away_and_recovers(cluster, page, port, fault):
    node = cluster.start("first", *cluster.simulated(), "--port", port)
    page.open(node.url)
    page.wait_for_texts(".plot:first-child .line", "")
    getattr(node, fault)()
    page.wait_for_texts("#connection", "Offline")
    assert "What you see is from" in page.texts("#outage")[0]
    assert page.texts(".stale #nodes .node") == ["first"]
    if fault == "kill":
        node = cluster.start("second", *cluster.simulated(), "--port", port, join=[])
    node.thaw()
    page.wait_for_texts("main:not(.stale) #nodes .node", node.name)
    assert page.texts("#outage") == []
    page.wait_for_texts(".plot:first-child .line", "", "")


def test_a_refresh_keeps_the_selection_and_the_chosen_model(tiny, page):
    page.open(tiny.url)
    wait_for(lambda: page.texts("#chat-model"), "the models")
    page.find("#chat-model option[value=qwen2]").click()
    page.run("getSelection().selectAllChildren(document.querySelector('.model h3'))")
    before = page.texts(".counts")
    tiny.complete(**{**SHORT, "model": "llama"})
    wait_for(lambda: page.texts(".counts") != before, "a refresh")
    assert page.run("return getSelection().toString()") == "llama"
    assert page.find("#chat-model").get_property("value") == "qwen2"


def test_it_follows_the_colour_scheme(tiny, page):
    def brightness(scheme):
        page.open(tiny.url, scheme=scheme)
        colour = page.run("return getComputedStyle(document.body).backgroundColor")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 765

    assert brightness("dark") < 0.2 < 0.8 < brightness("light")
