"""`troupe profile`, and the commands that read what it prints."""

import json

import pytest
from support.nodes import MODELS, run_troupe

LLAMA = MODELS / "llama"
ON_CPU = ["--device", "cpu", "--threads", 1]
LIMITS = ["--kv-memory", "512KiB", "--max-batch-size", 5, "--max-batch-tokens", 20]


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    ended = run_troupe("profile", LLAMA, *ON_CPU, *LIMITS)
    assert ended.returncode == 0, ended.stderr
    assert "timed round 1 of" in ended.stderr and "overhead" not in ended.stderr
    file = tmp_path_factory.mktemp("profile") / "profile.json"
    file.write_text(ended.stdout)
    return file


def test_a_profile_has_the_limits_that_were_asked_for(profile):
    scenario = json.loads(profile.read_text())
    (pool,) = scenario["pools"]
    assert (pool["max_batch_size"], pool["max_batch_tokens"]) == (5, 20)
    assert pool["step_time"]["tokens"][-1] == 20
    assert min(pool["step_time"]["decode_ms"]) > 0
    page_bytes = pool["page_tokens"] * scenario["model"]["kv_bytes_per_token"]
    assert 0 <= 2**19 - (pool["memory_bytes"] - scenario["model"]["weight_bytes"]) < page_bytes
    stored = (LLAMA / "model.safetensors").stat().st_size
    assert scenario["model"]["weight_bytes"] == pytest.approx(stored, rel=0.1)


def test_a_profile_times_a_node_and_a_plan_counts_that(profile, tmp_path):
    scenario = json.loads(profile.read_text())
    overhead = scenario["pools"][0]["overhead"]
    assert set(overhead) == {"request_ms", "step_ms", "token_ms"} and sum(overhead.values()) > 0

    def first_token_s(request_ms):
        overhead["request_ms"] = request_ms
        file = tmp_path / "scenario.json"
        file.write_text(json.dumps(scenario))
        load = ["--rate", 1, "--requests", 1, "--target", "ttft.p50=1h", "--json"]
        return json.loads(run_troupe("plan", file, *load).stdout)["targets"][0]["reached_s"]

    assert first_token_s(250) - first_token_s(0) == pytest.approx(0.25)


def test_a_profile_says_so_if_its_context_is_too_short_to_time_a_node():
    ended = run_troupe("profile", LLAMA, *ON_CPU, "--max-context", 16)
    assert "overhead is left at 0" in ended.stderr and "context of 31" in ended.stderr
    assert not any(json.loads(ended.stdout)["pools"][0]["overhead"].values())


def test_a_simulated_device_gets_the_memory_of_the_real_one(profile, start_node):
    (real,) = start_node(LLAMA, *ON_CPU, *LIMITS).instances()
    (simulated,) = start_node(LLAMA, "--device", f"simulated:{profile}").instances()
    assert simulated["kv_total_tokens"] == real["kv_total_tokens"]


def test_a_profile_of_int8_has_its_smaller_weights(profile):
    flags = ["--quantize", "int8", "--cpu-products", "fastest"]
    ended = run_troupe("profile", LLAMA, *ON_CPU, *LIMITS, *flags)
    int8, stored = (json.loads(text)["model"] for text in (ended.stdout, profile.read_text()))
    assert int8["weight_bytes"] < 0.7 * stored["weight_bytes"]


def test_a_profile_is_a_scenario(profile):
    ended = run_troupe("simulate", profile, "--rate", 5, "--requests", 9, "--json")
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["served"] == 9


def test_any_folder_name_stays_text_in_a_profile_of_random_weights(tmp_path):
    folder = tmp_path / 'a "quoted" \\ {name}'
    folder.mkdir()
    (folder / "config.json").write_text((LLAMA / "config.json").read_text())
    ended = run_troupe("profile", folder, "--random-weights", *ON_CPU, "--max-batch-tokens", 1)
    assert json.loads(ended.stdout)["model"]["name"] == str(folder)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--kv-memory", "lots"], "--kv-memory"),
        (["--max-batch-size", 0], "--max-batch-size"),
        (["--max-context", 10**7, *ON_CPU], "the model's limit"),
        (["--device", "simulated:pool.json"], "only a real device"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_printed(flags, cause):
    ended = run_troupe("profile", LLAMA, *flags)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert cause in ended.stderr
