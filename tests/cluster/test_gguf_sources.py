"""The ways to name a GGUF model, and the name that it is then served under."""

import json
import shutil

import pytest
from support.hub import mock_hub, using
from support.nodes import MODELS, ROOT, refusal

GGUF = ROOT / "tests/data/gguf"
SMALL = ("--device", "cpu", "--threads", 1)
PARTS = [f"Q8_0/tiny-Q8_0-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


@pytest.fixture
def repository(tmp_path):
    """Two different models under the names of quantisations, and a projector that is no model."""
    folder = tmp_path / "tiny-GGUF"
    (folder / "Q8_0").mkdir(parents=True)
    for name, part in zip(PARTS, sorted(GGUF.glob("llama3-*.gguf")), strict=True):
        shutil.copy(part, folder / name)
    shutil.copy(GGUF / "llama.gguf", folder / "tiny-Q4_K_M.gguf")
    (folder / "mmproj-tiny-Q4_K_M.gguf").touch()
    return folder


def served(node):
    """The name and the fingerprint of the node's one model, once it has answered to that name."""
    (name,) = [model["id"] for model in node.ask("/v1/models").body["data"]]
    reply = node.complete(model=name, prompt="a", max_tokens=2, ignore_eos=True)
    assert reply["usage"]["completion_tokens"] == 2
    return name, node.instances()[0]["fingerprint"]


@pytest.mark.parametrize(("tag", "files"), [("", ["tiny-Q4_K_M.gguf"]), (":q8_0", PARTS)])
def test_a_hub_name_fetches_only_its_files_and_then_starts_offline(
    start_node, tmp_path, repository, tag, files
):
    name = "owner/tiny-GGUF" + tag
    _, fingerprint = served(start_node(repository / files[-1], *SMALL))
    with mock_hub(repository) as (url, downloads):
        assert served(start_node(name, *SMALL, env=using(tmp_path, url))) == (name, fingerprint)
        assert downloads == files
    assert served(start_node(name, *SMALL, env=using(tmp_path))) == (name, fingerprint)


def test_a_listed_choice_can_be_pasted(start_node, tmp_path, repository):
    with mock_hub(repository) as (url, downloads):
        message = refusal("owner/tiny-GGUF:Q4_K", env=using(tmp_path, url))
        assert downloads == []
        choices = message.partition("Name one: ")[2].split(", ")
        assert choices == ["owner/tiny-GGUF:Q8_0", "owner/tiny-GGUF:Q4_K_M"]
        served(start_node(choices[0], *SMALL, env=using(tmp_path, url)))
        assert downloads == PARTS


def test_a_file_has_one_name_by_every_path(start_node, tmp_path, repository):
    sources = [(repository / PARTS[1],), (f"{repository}:Q8_0",)]
    for number, source in enumerate([f"tiny-GGUF/{PARTS[0]}", "tiny-GGUF:q8_0", "tiny-GGUF/Q8_0"]):
        config = tmp_path / f"{number}.json"
        config.write_text(json.dumps({"services": [{"source": source}]}))
        sources.append(("--config", config))
    ((name, _),) = {served(start_node(*each, *SMALL, env=using(tmp_path))) for each in sources}
    assert name == "tiny-Q8_0.gguf"
    assert served(start_node(repository, "--alias", "mine", *SMALL))[0] == "mine"


def test_safetensors_beside_gguf_files_are_served_unless_a_tag_is_given(
    start_node, tmp_path, repository
):
    shutil.copytree(MODELS / "llama", repository, dirs_exist_ok=True)
    name, fingerprint = served(start_node(repository, *SMALL))
    assert (name, fingerprint) == (str(repository), served(start_node(MODELS / "llama", *SMALL))[1])
    with mock_hub(repository) as (url, downloads):
        hub = using(tmp_path, url)
        assert served(start_node("owner/tiny:Q4_K_M", *SMALL, env=hub))[1] != fingerprint
        assert downloads == ["tiny-Q4_K_M.gguf"]
        assert served(start_node("owner/tiny", *SMALL, env=hub))[1] == fingerprint


def test_a_missing_part_is_named_before_anything_is_downloaded(tmp_path, repository):
    (repository / PARTS[1]).unlink()
    assert "tiny-Q8_0-00002-of-00003.gguf" in refusal(repository / PARTS[0])
    with mock_hub(repository) as (url, downloads):
        assert PARTS[1] in refusal("owner/tiny:Q8_0", env=using(tmp_path, url))
        assert downloads == []
