"""/metrics, read by Prometheus's own checker and parser."""

import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.clusters import ENDLESS, SHORT, Stream
from support.engines import MockEngine
from support.nodes import ENCODERS, ROOT, Reply, wait_for

PROMTOOL = shutil.which("promtool") or ROOT / ".cache/promtool/promtool"
IN_TURN = ["--balancer", "round-robin"]


class Metrics:
    def __init__(self, node):
        with closing(node.send("/metrics")) as connection:
            response = connection.getresponse()
            assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
            self.text = response.read().decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]
        assert len(self.series()) == len(self.samples)

    def series(self):
        return {(each.name, *sorted(each.labels.items())) for each in self.samples}

    def __call__(self, name, **labels):
        """The sum of the series that have these labels, of which there must be one."""
        values = [
            each.value
            for each in self.samples
            if each.name == f"troupe_{name}" and labels.items() <= each.labels.items()
        ]
        assert values, (name, labels)
        return sum(values)

    def checked(self):
        command = [PROMTOOL, "check", "metrics"]
        result = subprocess.run(command, input=self.text, capture_output=True, text=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
        return self


def reaches(node, name, value, **labels):
    wait_for(lambda: Metrics(node)(name, **labels) == value, f"{name} to be {value}")


def test_counts_agree_with_what_clients_were_told(cluster):
    node = cluster.start("a", *cluster.byte_worker)
    request = {**SHORT, "prompt": "a" * 40, "max_tokens": 5, "ignore_eos": True}
    usages = [node.complete(**request)["usage"] for _ in range(3)]
    reaches(node, "generated_tokens_total", 15)
    metrics = Metrics(node).checked()
    assert metrics("requests_total") == metrics("requests_total", service="m", outcome="ok") == 3
    assert metrics("prompt_tokens_total") == 120 and metrics("completion_tokens_total") == 15
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert metrics("cached_tokens_total") == cached == 64
    assert metrics("computed_tokens_total") == 120 - 64 + 12
    assert metrics("first_token_seconds_count") == metrics("request_seconds_count") == 3
    assert metrics("token_gap_seconds_count") == 12
    parts = metrics("first_token_seconds_sum") + metrics("token_gap_seconds_sum")
    assert 0 < parts == pytest.approx(metrics("request_seconds_sum"), abs=1e-4)
    computing = metrics("request_computing_seconds_sum")
    assert computing == pytest.approx(metrics("busy_seconds_total"), abs=1e-4)
    assert computing + metrics("request_waiting_seconds_sum") == pytest.approx(parts, abs=1e-4)
    assert metrics("batch_size_bucket", le="1") == metrics("batch_size_count") == 15
    assert metrics("open_requests") == 0 and metrics("service_available") == 1


def test_the_gauges_of_a_busy_node_and_the_requests_that_it_sheds(cluster):
    node = cluster.start("a", *cluster.simulated(), "--max-batch-size", 1, "--max-queue", 1)
    with ExitStack() as requests:
        requests.enter_context(Stream(node, ENDLESS))
        requests.enter_context(closing(node.send("/v1/completions", ENDLESS)))
        reaches(node, "requests_waiting", 1)
        node.ask("/v1/completions", SHORT).error(429)
        metrics = Metrics(node).checked()
        assert metrics("requests_running") == 1 and metrics("open_requests") == 2
        assert 0 < metrics("kv_cache_usage_ratio") < 1
        assert metrics("sheds_total") == metrics("requests_total", outcome="queue_full") == 1
    reaches(node, "requests_total", 2, outcome="cancelled")
    reaches(node, "kv_cache_usage_ratio", 0)


def test_a_full_pool_counts_preemptions(cluster):
    node = cluster.start("a", *cluster.byte_worker, "--kv-memory", "256KiB")
    node.complete(**{**SHORT, "n": 4, "max_tokens": 200, "ignore_eos": True})
    node.wait_until_idle()
    assert Metrics(node)("preemptions_total") == node.by_node("preemptions")["a"] > 0


def test_a_death_counts_a_fail_over_and_the_last_one_makes_the_model_unavailable(cluster):
    door = cluster.door_and_workers("ab", cluster.simulated(10), *IN_TURN)
    stream = Stream(door, {**SHORT, "max_tokens": 100}).read(5)
    cluster["a"].kill()
    stream.finish()
    metrics = Metrics(door).checked()
    assert metrics("failovers_total") == metrics("requests_total", outcome="ok") == 1
    assert metrics("completion_tokens_total") == 100
    cluster["b"].kill()
    reaches(door, "service_available", 0)
    reaches(door, "nodes", 1)


def test_a_transfer_is_counted_by_its_receiver_alone(cluster):
    door = cluster.start("door")
    for role in ["prefill", "decode"]:
        cluster.start(role, *cluster.byte_worker, "--role", role)
    door.wait_for_workers("prefill", "decode")
    door.complete(**{**SHORT, "prompt": "a" * 600, "max_tokens": 50, "ignore_eos": True})
    reaches(cluster["decode"], "kv_transfers_total", 1)
    moved = cluster["decode"].by_node("transfer_bytes")["decode"]
    assert Metrics(cluster["decode"]).checked()("kv_transfer_bytes_total") == moved > 0
    assert Metrics(cluster["prefill"])("kv_transfers_total") == 0
    assert "kv_transfers_total" not in Metrics(door).text


def test_an_upstream_engine_that_fails_is_banned_and_counted(cluster):
    with MockEngine(lambda call: call.refuse(500)) as broken, MockEngine() as sound:
        node = cluster.start("a", "--upstream", broken.url, "--upstream", sound.url, *IN_TURN)
        wait_for(lambda: [each["state"] for each in node.instances()] == ["online"] * 2, "both")
        request = {"model": "mock", "messages": [], "max_tokens": 3}
        wait_for(lambda: node.ask("/v1/chat/completions", request) and broken.requests, "a turn")
        wait_for(lambda: Metrics(node)("bans_total") >= 1, "a ban")
        metrics = Metrics(node).checked()
        assert metrics("failovers_total") == len(broken.requests)
        assert metrics("requests_total", outcome="ok") == len(sound.requests)


def test_an_encoder_has_requests_and_batches_but_no_kv(start_node):
    node = start_node(next(ENCODERS.glob("*/config.json")).parent, "--alias", "e")
    assert node.ask("/v1/embeddings", {"model": "e", "input": ["a", "b", "c"]}).status == 200
    reaches(node, "batch_size_sum", 3)
    metrics = Metrics(node).checked()
    assert metrics("requests_total", outcome="ok") == 1 and "kv_cache" not in metrics.text


def test_what_clients_send_never_becomes_a_label(cluster):
    node = cluster.start("a", *cluster.simulated())
    before = Metrics(node).series()
    node.ask("/v1/completions", {**SHORT, "model": "invented"}).error(404)
    node.ask("/v1/services/invented", {"inputs": [1]}).error(404)
    node.ask("/invented", {}).error(404)
    node.ask("/v1/completions", {**SHORT, "top_p": "invented"}).error(400)
    named = node.send(
        "/v1/completions", {**SHORT, "user": "invented"}, {"x-request-id": "invented"}
    )
    assert Reply.read(named).status == 200
    metrics = Metrics(node)
    assert metrics.series() == before and "invented" not in metrics.text
    assert metrics("requests_total", service="", outcome="invalid") == 3
    assert metrics("requests_total", service="m", outcome="invalid") == 1


def test_a_name_with_quotes_stays_one_label(cluster):
    name = 'a"} 1 \\ é'
    node = cluster.start("a", cluster.byte_model, "--random-weights", "--alias", name)
    assert Metrics(node).checked()("service_available", service=name) == 1
