"""A reply can say which nodes wrote it."""

from itertools import islice

from support.clusters import SHORT
from support.nodes import events


def test_a_whole_reply_names_its_node_only_when_asked(cluster):
    door = cluster.door_and_workers("a", cluster.simulated())
    assert door.complete(**SHORT, n=2, return_nodes=True)["nodes"] == ["a"]
    assert "nodes" not in door.complete(**SHORT)


def test_a_stream_names_its_nodes_each_time_that_there_is_one_more(cluster):
    door = cluster.door_and_workers("ab", cluster.simulated())
    request = {**SHORT, "max_tokens": 30_000, "stream": True, "return_nodes": True}
    with door.send("/v1/completions", request).getresponse() as response:
        chunks = events(response)
        (first,), *later = (chunk.get("nodes") for chunk in islice(chunks, 3))
        assert later == [None, None]
        cluster[first].kill()
        grown = next(chunk["nodes"] for chunk in chunks if "nodes" in chunk)
        assert grown == [first, {"a": "b", "b": "a"}[first]]
