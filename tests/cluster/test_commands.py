"""`troupe bench` and `troupe doctor`."""

import json

from support.nodes import run_troupe


def test_bench_counts_what_the_server_did(start_node, endless_model):
    node = start_node(*endless_model)
    load = ["--concurrency", 3, "--requests", 7, "--input-tokens", 20, "--output-tokens", 9]
    ended = run_troupe("bench", "--url", node.url, "--json", *load)
    assert ended.returncode == 0, ended.stderr
    report = json.loads(ended.stdout)
    counts = [report[key] for key in ("requests", "failed", "prompt_tokens", "output_tokens")]
    assert (report["model"], counts) == ("endless", [7, 0, 7 * 20, 7 * 9])
    node.wait_until_idle()
    assert node.instances()[0]["served"] >= 7


def test_bench_fails_with_the_servers_reason(tiny):
    ended = run_troupe("bench", "--url", tiny.url, "--model", "llama", "--output-tokens", 600)
    assert ended.returncode != 0
    assert "maximum context length is 512" in ended.stdout + ended.stderr


def test_doctor_tests_the_cpu_and_says_why_there_is_no_gpu(tmp_path):
    absent = str(tmp_path / "absent.so")
    ended = run_troupe("doctor", "--json", "--threads", 1, env={"TROUPE_CUDA_MODULE": absent})
    assert ended.returncode == 0, ended.stderr
    report = json.loads(ended.stdout)
    assert [(each["name"], each["self_test"]) for each in report["devices"]] == [("cpu", "passed")]
    assert absent in report["why_no_gpu"]
