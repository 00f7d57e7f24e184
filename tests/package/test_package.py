"""Troupe outside its checkout: installed, fetched, and unpacked from its Debian packages."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.nodes import BINARY, MODELS, ROOT, Node, embedding

BUILD = BINARY.parent
HAS_CUDA = (BUILD / "libtroupe_cuda.so").exists()


def run(*command, cwd=None):
    ended = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def check_serves_a_model(program, *arguments):
    with Node(MODELS / "llama", "--alias", "m", *arguments, program=program) as node:
        reply = node.wait_until_ready().complete(
            model="m", prompt="a", max_tokens=3, ignore_eos=True
        )
        assert reply["usage"]["completion_tokens"] == 3
        return node.log


def check_finds_the_cuda_module(log):
    assert ("there is no libtroupe_cuda.so" not in log) == HAS_CUDA, log


def check_serves_its_function(program):
    with Node(program=embedding(program)) as node:
        reply = node.wait_until_ready().ask("/v1/services/measure", {"inputs": ["a b"]})
        assert reply.body["outputs"] == [{"words": 2, "bytes": 3}]


@pytest.fixture
def consumer(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "consumer", tmp_path / "consumer")
    for name in ("custom_service.cpp", "text_size.hpp"):
        shutil.copy(ROOT / "examples" / name, folder)
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has since been moved."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Each .deb by its package's name."""
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("not a Debian system")
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, cwd=folder)
    return {deb.name.split("_")[0]: deb for deb in folder.glob("*.deb")}


@pytest.fixture(scope="module")
def unpacked(packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    for deb in packages.values():
        run("dpkg-deb", "--extract", deb, folder)
    return folder


def dependencies(deb):
    return {each.split()[0] for each in run("dpkg-deb", "--field", deb, "Depends").split(",")}


def test_the_installed_program_serves_a_model(prefix):
    check_finds_the_cuda_module(check_serves_a_model((prefix / "bin/troupe", "serve")))


def test_the_library_shows_only_its_api(prefix):
    (library,) = prefix.rglob("libtroupe.so")
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library)
    assert {each.startswith("troupe::v1::") for each in symbols.splitlines()} == {True}
    for header in (prefix / "include").rglob("*.hpp"):
        for quoted, system in re.findall(r'#include (?:"(.*)"|<(.*)>)', header.read_text()):
            assert (header.parent / quoted).exists() and re.match(r"\w*$|boost/json/", system)


def test_an_outside_project_builds_against_the_installation(prefix, consumer):
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=consumer)
    run("cmake", "--build", "build", cwd=consumer)
    check_serves_its_function(consumer / "build/consumer")
    check_finds_the_cuda_module(check_serves_a_model(embedding(consumer / "build/consumer")))


def test_an_outside_project_fetches_troupe_from_git(consumer, tmp_path):
    origin = tmp_path / "origin"
    left_out = shutil.ignore_patterns(".*", "build", "build-*", "tests")
    shutil.copytree(ROOT, origin, ignore=left_out)
    git = ["git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init", "--initial-branch", "main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Everything")

    fetched = tmp_path / "fetched"
    configure = ["cmake", "-S", consumer, "-G", "Ninja", "-DTROUPE_CUDA=OFF"]
    configure += [f"-DREPOSITORY={origin.as_uri()}", f"-DFETCHCONTENT_BASE_DIR={fetched}"]
    run(*configure, "-B", tmp_path / "first")
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (tmp_path / "first/CMakeCache.txt").read_text()

    # With the test preset's flags and relative paths, ccache has all of Troupe's objects.
    build = fetched / "troupe-src/build"
    as_the_preset = ["-DCMAKE_BUILD_TYPE=Release", "-DTROUPE_WARNINGS_AS_ERRORS=ON"]
    run(*configure, *as_the_preset, "-DFETCHCONTENT_FULLY_DISCONNECTED=ON", "-B", build)
    run("cmake", "--build", build, "--parallel", min(len(os.sched_getaffinity(0)), 4))
    check_serves_its_function(build / "consumer")


def test_the_package_depends_on_what_its_programs_load(packages, unpacked):
    assert set(packages) == {"troupe", "troupe-dev"} | ({"troupe-cuda"} if HAS_CUDA else set())
    declared = dependencies(packages["troupe"])
    for program in (unpacked / "usr/bin/troupe", *unpacked.rglob("libtroupe.so")):
        dynamic = run("readelf", "--dynamic", program)
        assert "RUNPATH" not in dynamic
        libraries = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
        # Each search reads every package's list of files, so one serves for all.
        found = run("dpkg-query", "--search", *(f"*/{library}" for library in libraries))
        for library in libraries:
            owners = re.findall(rf"^([^: ]+).*/{re.escape(library)}$", found, re.M)
            assert owners, library
            aliases = run("dpkg-query", "--show", "--showformat", "${Provides} ", *owners)
            assert declared & {*owners, *re.split("[, ]+", aliases)}, library
    assert not any("cublas" in name or name.endswith("-dev") for name in declared)
    (boost,) = dependencies(packages["troupe-dev"]) - {"troupe"}
    assert "boost_json" in run("dpkg-query", "--listfiles", boost)


def test_the_package_keeps_the_users_settings_and_secrets(packages, unpacked):
    conffiles = run("dpkg-deb", "--info", packages["troupe"], "conffiles").split()
    assert {unpacked / name[1:] for name in conffiles} == set((unpacked / "etc/troupe").iterdir())
    listing = run("dpkg-deb", "--contents", packages["troupe"])
    assert re.search(r"^-rw------- root/root .*/etc/troupe/environment$", listing, re.M)


def test_the_units_command_serves_a_model_with_the_packaged_configuration(unpacked):
    unit = (unpacked / "usr/lib/systemd/system/troupe.service").read_text()
    words = re.search(r"^ExecStart=(.*)", unit, re.M)[1].split()
    command = tuple(f"{unpacked}{word}" if word.startswith("/") else word for word in words)
    check_finds_the_cuda_module(check_serves_a_model(command))


def test_the_packaged_library_finds_the_cuda_module(unpacked):
    (library,) = unpacked.rglob("libtroupe.so")
    program = ("env", f"LD_PRELOAD={library}", *embedding("examples/custom_service"))
    check_finds_the_cuda_module(check_serves_a_model(program))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")
def test_systemd_accepts_the_unit(unpacked, tmp_path):
    text = (unpacked / "usr/lib/systemd/system/troupe.service").read_text()
    unit = tmp_path / "troupe.service"
    unit.write_text(text.replace("=/usr/bin/", f"={unpacked}/usr/bin/"))
    ended = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert ended.returncode == 0 and "troupe.service" not in ended.stderr, ended.stderr
