"""`troupe simulate` and `troupe plan`."""

import csv
import itertools
import json
from html.parser import HTMLParser

import pytest
from support.clusters import SHORT, Stream
from support.nodes import ROOT, run_troupe, wait_for

SAMPLE = [ROOT / "config/scenario.json", "--trace", ROOT / "config/trace.csv"]
# A step of w tokens takes 10 + w ms for prompts, 5 + w for decodes, and 2 (10 + w) for both.
STEPS = {"tokens": [0, 100], "prefill_ms": [10, 110], "decode_ms": [5, 105], "mixed_factor": 2}
TWO_REQUESTS = [(0, 20, 3), (0.010, 10, 2)]


@pytest.fixture
def inputs(tmp_path):
    """Writes a scenario and a trace of (arrival, prompt, output), and gives their arguments."""

    def write(requests, *pools, **sections):
        scenario, trace = tmp_path / "scenario.json", tmp_path / "trace.csv"
        described = [{"step_time": STEPS, "page_tokens": 1, **pool} for pool in pools or [{}]]
        scenario.write_text(json.dumps({"pools": described, **sections}))
        rows = [("arrival_timestamp", "prompt_size", "token_size"), *requests]
        trace.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return [scenario, "--trace", trace]

    return write


def report_of(*arguments, status=0):
    ended = run_troupe(*arguments, "--json")
    assert ended.returncode == status, ended.stderr
    return json.loads(ended.stdout)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("pool", "expected_ms"),
    [
        # Steps of 30, 6 and 6 for the first request, then 20 and 6 for the second.
        ({"scheduler": "fifo"}, [30, 42, 52, 58]),
        # 30, then 42 for a decode with the second prompt, then 7 for two decodes.
        ({"scheduler": "orca"}, [30, 79, 62, 69]),
        # 30, then 20 for the second prompt, which leaves no room for a decode, then 7 and 6.
        ({"scheduler": "splitwise", "max_batch_tokens": 10}, [30, 63, 40, 47]),
    ],
)
def test_each_request_takes_the_time_that_the_rules_give(inputs, tmp_path, pool, expected_ms):
    out = tmp_path / "out.csv"
    out.write_text("an older, longer file\n" * 100)
    report = report_of("simulate", *inputs(TWO_REQUESTS, pool), "--requests-out", out)
    times = [row[column] for row in rows_of(out) for column in ("ttft_s", "e2e_s")]
    assert times == [f"{ms / 1000:.9f}" for ms in expected_ms]
    assert report["ttft_s"]["max"] == pytest.approx(expected_ms[2] / 1000)
    assert (report["output_tokens"], report["utilisation"]) == (5, pytest.approx(1))


def test_a_rate_scale_brings_arrivals_closer(inputs):
    arguments = inputs([(0, 20, 3), (1, 10, 2)], {"scheduler": "fifo"})
    assert report_of("simulate", *arguments)["e2e_s"]["max"] == pytest.approx(0.042)
    faster = report_of("simulate", *arguments, "--rate-scale", 100)
    assert faster["e2e_s"]["max"] == pytest.approx(0.058)


def test_a_rate_and_lengths_stand_in_for_a_trace(inputs):
    load = ["--rate", 5, "--requests", 200, "--input-tokens", 7, "--output-tokens", 3]
    report = report_of("simulate", inputs([])[0], *load)
    assert (report["prompt_tokens"], report["output_tokens"]) == (1400, 600)
    assert report["requests_per_s"] == pytest.approx(5, rel=0.25)


def test_shed_requests_count_as_infinitely_late(inputs, tmp_path):
    burst = [(i / 1000, 20, 2) for i in range(5)]
    arguments = inputs(burst, {"scheduler": "fifo"}, dispatcher={"max_queue": 3})
    report = report_of("simulate", *arguments, "--requests-out", tmp_path / "out.csv")
    assert (report["served"], report["shed"]) == (3, 2)
    assert report["ttft_s"]["p50"] == pytest.approx(0.036 * 2 + 0.030 - 0.002)
    assert [report[key]["p90"] for key in ("ttft_s", "token_gap_s", "e2e_s")] == [None] * 3
    last = rows_of(tmp_path / "out.csv")[-1]
    assert (last["outcome"], last["ttft_s"], last["e2e_s"]) == ("shed", "", "")
    assert not report_of("plan", *arguments, "--target", "gap.p90=1h", status=1)["met"]


def test_the_seed_decides_every_byte(tmp_path):
    def outputs(seed):
        files = [tmp_path / "out.csv", tmp_path / "out.html"]
        flags = ["--seed", seed, "--requests-out", files[0], "--report", files[1]]
        ended = run_troupe("simulate", *SAMPLE, *flags)
        assert "400 of 400 requests served" in ended.stdout, ended.stderr
        return [ended.stdout, *(file.read_bytes() for file in files)]

    first = outputs(1)
    assert first == outputs(1)
    assert first[1] != outputs(2)[1]


def test_the_report_loads_nothing_and_keeps_names_as_text(inputs, tmp_path):
    name = """<script src="x">&'</title></pre>"""
    faults = [{"kind": "freeze", "at": "5ms", "duration": "20ms"}]
    arguments = inputs(TWO_REQUESTS, {"name": name}, model={"name": name}, faults=faults)
    report_of("simulate", *arguments, "--report", tmp_path / "report.html")
    tags, attributes, texts = [], set(), []
    page = HTMLParser()
    page.handle_starttag = lambda tag, pairs: (tags.append(tag), attributes.update(dict(pairs)))
    page.handle_data = texts.append
    page.feed((tmp_path / "report.html").read_text())
    assert tags.count("figure") == 7
    assert "script" not in tags and not attributes & {"src", "href"}
    assert {name, f"Simulation of {name}", "freeze of node 0"} <= set(texts)


def test_a_bad_output_path_is_refused_and_nothing_is_lost(inputs, tmp_path):
    scenario, _, trace = arguments = inputs(TWO_REQUESTS)
    (tmp_path / "link.csv").symlink_to(trace)
    (tmp_path / "old.csv").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for requests, report, complaint in [
        ("link.csv", "new.html", f"--requests-out would overwrite {trace}"),
        ("new.csv", "scenario.json", f"--report would overwrite {scenario}"),
        ("new.csv", "new.csv", "--report would overwrite"),
        ("old.csv", "absent/new.html", "No such file or directory"),
    ]:
        flags = ["--requests-out", tmp_path / requests, "--report", tmp_path / report]
        ended = run_troupe("simulate", *arguments, *flags)
        assert (ended.returncode, ended.stdout) == (1, "") and complaint in ended.stderr
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["simulate", SAMPLE[0]], "give either --trace FILE or --rate N"),
        (["simulate", *SAMPLE, "--rate", 1], "give either --trace FILE or --rate N"),
        (["simulate", *SAMPLE, "--rate-scale", "nan"], "--rate-scale must be from"),
        (["simulate", SAMPLE[0], "--rate", 0.01, "--rate-scale", 0.001], "the limit is 31"),
        (["plan", *SAMPLE], "--target is required"),
        (["plan", *SAMPLE, "--target", "ttft=2s"], "as in ttft.p99=2s"),
        (["plan", *SAMPLE, "--target", "tbt.p99=2s"], "ttft, gap and e2e"),
        (["plan", *SAMPLE, "--target", "gap.p999=2s"], "at most 100"),
        (["plan", *SAMPLE, "--target", "gap.p99=2"], "is not a time"),
        (["plan", *SAMPLE, "--target", "gap.p99=2s", "--survive", 6], "leaves no node"),
    ],
)
def test_bad_flags_are_named(arguments, complaint):
    ended = run_troupe(*arguments)
    assert ended.returncode != 0 and complaint in ended.stderr


STEADY = [(i / 100, 20, 3) for i in range(100)]
QUICK_STEPS = {"tokens": [0, 100], "prefill_ms": [5, 55], "decode_ms": [2.5, 52.5]}


@pytest.mark.parametrize("survive", [0, 1])
def test_a_plan_is_the_cheapest_of_all_the_clusters_that_do(inputs, survive):
    def cluster(slow, quick):
        pools = [{"count": slow, "cost": 2}, {"count": quick, "cost": 3, "step_time": QUICK_STEPS}]
        chosen = [{**pool, "scheduler": "fifo"} for pool in pools if pool["count"]]
        return inputs(STEADY, *chosen, balancer={"policy": "least-tokens"})

    sizes = list(itertools.product(range(6), range(4)))[1:]
    meets = {size: report_of("simulate", *cluster(*size))["e2e_s"]["p99"] <= 0.1 for size in sizes}

    def survives(slow, quick):
        left = [(slow - 1, quick), (slow, quick - 1)] if survive else [(slow, quick)]
        return all(meets.get(size) for size in left if min(size) >= 0)

    plan = report_of("plan", *cluster(5, 3), "--target", "e2e.p99=100ms", "--survive", survive)
    assert survives(*(pool["count"] for pool in plan["pools"]))
    assert plan["cost"] == min(2 * a + 3 * b for a, b in sizes if survives(a, b))


def test_a_plan_that_cannot_be_met_gives_the_nearest_miss_and_the_rate_that_is_held(inputs):
    # Each request takes 42 ms, so two nodes that take turns hold one every 21 ms, and no more.
    arguments = inputs(
        STEADY, {"count": 2, "scheduler": "fifo"}, balancer={"policy": "round-robin"}
    )
    targets = ["--target", "e2e.p100=43ms", "--target", "ttft.p50=1h"]
    plan = report_of("plan", *arguments, *targets, status=1)
    assert (plan["met"], plan["pools"][0]["count"]) == (False, 2)
    assert plan["targets"][0]["reached_s"] == pytest.approx(50 * 0.042 - 49 * 0.020)
    assert plan["highest_requests_per_s"] == pytest.approx(1 / 0.021, rel=0.02)
    assert "The nearest miss costs 2" in run_troupe("plan", *arguments, *targets).stdout


def test_a_summary_names_each_pools_role_and_counts_the_transfers(inputs):
    sections = {"model": {"kv_bytes_per_token": 1e9}, "link": {"bytes_per_s": 1e12}}
    arguments = inputs([(0, 20, 3)], {"role": "prefill"}, {"role": "decode"}, **sections)
    report = report_of("simulate", *arguments)
    # 30 ms for the prompt, 20 for its keys and values, and 6 for each further token.
    assert (report["ttft_s"]["max"], report["e2e_s"]["max"]) == pytest.approx((0.030, 0.062))
    assert [(pool["part"], pool["served"]) for pool in report["pools"]] == [
        ("prefill", 1),
        ("decode", 1),
    ]
    assert "KV transfers: 1, of 20.0 ms" in run_troupe("simulate", *arguments).stdout


def test_a_report_shows_each_nodes_layers_and_a_gap_between_them_is_an_error(inputs, tmp_path):
    model = {"layers": 4}
    arguments = inputs(TWO_REQUESTS, {"layers": "0:3"}, {"layers": "2:4"}, model=model)
    assert report_of("simulate", *arguments, "--report", tmp_path / "out.html")["served"] == 2
    assert "<td>pool 1<td>layers 2:4<td>" in (tmp_path / "out.html").read_text()
    ended = run_troupe("simulate", *inputs(TWO_REQUESTS, {"layers": "0:3"}, model=model))
    assert ended.returncode == 1 and "No instance serves layers 3:4" in ended.stderr


def test_a_plan_finds_the_cheapest_split_between_prefill_and_decode(inputs):
    def cluster(prefill, decode):
        pools = [{"role": "prefill", "count": prefill}, {"role": "decode", "count": decode}]
        requests = [(i / 50, 40, 8) for i in range(60)]
        return inputs(requests, *(pool for pool in pools if pool["count"]))

    def strain(size):
        report = report_of("simulate", *cluster(*size))
        return max(report["ttft_s"]["p90"] / 0.06, report["token_gap_s"]["p90"] / 0.012)

    sizes = list(itertools.product(range(5), range(4)))[1:]
    best = min((sum(size), each) for size in sizes if (each := strain(size)) <= 1)
    targets = ["--target", "ttft.p90=60ms", "--target", "gap.p90=12ms"]
    plan = report_of("plan", *cluster(4, 3), *targets)
    assert (plan["cost"], strain([pool["count"] for pool in plan["pools"]])) == best

    lopsided = report_of("plan", *cluster(1, 3), *targets, status=1)
    split = lopsided["best_split"]
    assert (split["prefill"], split["decode"]) == (3, 1)
    assert split["highest_requests_per_s"] > 2 * lopsided["highest_requests_per_s"]


def test_a_plan_keeps_every_layer_served_through_a_loss(inputs):
    pools = [{"layers": span, "count": 3} for span in ("0:2", "2:4")]
    arguments = inputs(TWO_REQUESTS, *pools, {"count": 2, "cost": 5}, model={"layers": 4})
    for survive in (0, 1):
        plan = report_of("plan", *arguments, "--target", "e2e.p100=1s", "--survive", survive)
        assert [pool["count"] for pool in plan["pools"]] == [1 + survive, 1 + survive, 0]


@pytest.mark.parametrize(
    "parts",
    [
        [["--layers", "0:3"], ["--layers", "2:4"]],
        [["--layers", "auto", "--max-memory", "1200KiB"]] * 2,
        [["--role", "prefill"], ["--role", "decode"]],
    ],
)
def test_simulated_devices_share_a_request_and_write_the_text_of_one(cluster, parts):
    alone = cluster.start("alone", *cluster.simulated(), join=[])
    door = cluster.start("door", join=[])
    for name, flags in zip("ab", parts, strict=True):
        cluster.start(name, *cluster.simulated(), *flags, join=[door.endpoint])
    door.wait_for_workers("a", "b")
    cluster["a"].wait_for_nodes("door", "a", "b")
    assert Stream(door, SHORT).finish() == Stream(alone, SHORT).finish()
    wait_for(lambda: door.by_node("served") == {"a": 1, "b": 1}, "both to have had a part")
