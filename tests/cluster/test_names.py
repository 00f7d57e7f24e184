"""Names that are on their way, and names by the thousand."""

import pytest
from support.clusters import SHORT
from support.engines import MockEngine
from support.hub import silent_hub
from support.nodes import wait_for

NAMING_ROUTES = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/responses/input_tokens",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/embeddings",
    "/tokenize",
]


def answers(node, name, *more_routes):
    replies = [node.ask(path, {"model": name}) for path in [*NAMING_ROUTES, *more_routes]]
    return [*replies, node.ask(f"/v1/models/{name}"), node.ask(f"/v1/services/{name}", {})]


def check_come_back(replies, reason):
    for reply in replies:
        assert reply.status == 503 and int(reply.headers["Retry-After"]) >= 1, reply.body
        assert reason in reply.body["error"]["message"]


def test_a_model_that_a_member_downloads_is_a_503_on_every_route(cluster, tmp_path):
    door = cluster.door_and_workers("a", cluster.simulated())
    with silent_hub(tmp_path) as env:
        cluster.start("b", "some/model", "--alias", "slow", env=env, until_ready=False)
        door.wait_for_nodes("door", "a", "b")
        assert door.ask("/v1/completions", {**SHORT, "model": "slow"}).status == 503
        wait_for(lambda: door.by_node("state").get("b") == "joining", "the download to show")
        assert door.by_node("service")["b"] == "slow"
        check_come_back(answers(door, "slow"), "'slow' is still loading on b")
        wait_for(lambda: door.ask("/v1/models/typo").status == 404, "the cluster to settle")
        assert {reply.status for reply in answers(door, "typo", "/v1/rerank")} == {404}
        cluster["b"].kill()


def test_no_name_is_unknown_until_a_new_front_door_has_reached_its_members(cluster):
    first = cluster.start("a", *cluster.simulated())
    own, late = cluster.new_endpoint(), cluster.new_endpoint()
    door = cluster.start("door", at=own, join=[first.endpoint, own, late]).wait_for_workers("a")
    check_come_back(answers(door, "e", "/v1/rerank"), "not yet reached the member at")
    cluster.start("b", *cluster.simulated(alias="e"), at=late)
    seen = set()
    wait_for(lambda: seen.add(door.ask("/v1/models/e").status) or 200 in seen, "the late model")
    assert 404 not in seen
    wait_for(lambda: door.ask("/v1/models/typo").status == 404, "the cluster to settle", 10)


@pytest.mark.parametrize("listed", [["late"], []])
def test_no_name_is_unknown_until_every_engine_has_listed_its_models(cluster, listed):
    door = cluster.door_and_workers("a", cluster.simulated())
    with MockEngine() as engine:
        engine.models, engine.health = listed, 503
        cluster.start("host", "--upstream", engine.url)
        door.wait_for_nodes("door", "a", "host")
        wait_for(lambda: "engine" in str(door.ask("/v1/models/late").body), "the host's word")
        check_come_back(answers(door, "late", "/v1/rerank"), "an upstream engine of host has not")
        engine.health = 200
        wait_for(lambda: door.ask("/v1/models/late").status != 503, "the engine's list")
        assert door.ask("/v1/models/late").status == (200 if listed else 404)


def test_a_thousand_names_are_served_through_another_node(cluster):
    with MockEngine() as engine:
        engine.models = [f"model-{index:04}" for index in range(1000)]
        cluster.start("host", "--upstream", engine.url)
        door = cluster.start("door")
        wait_for(lambda: len(door.ask("/v1/models").body["data"]) == 1000, "every name")
        used = engine.models[::333]
        for name in used:
            request = {"model": name, "messages": [{"role": "user", "content": "hi"}]}
            assert door.ask("/v1/chat/completions", request).status == 200
        door.wait_for_load(served=len(used), running=0)
        assert [each["service"] for each in door.instances() if each["served"]] == used
        assert door.ask("/v1/models/typo").error(404)["message"].endswith(" and 980 more.")
