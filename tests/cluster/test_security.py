"""Who may reach a node, and what its log gives away."""

import json
import re
import signal
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress

import openai
import pytest
from support.nodes import BINARY, MODELS, PATIENCE_S, Node, refusal, run_troupe, wait_for
from support.resources import cpu_seconds, memory_mib

LLAMA = [MODELS / "llama", "--alias", "llama", "--device", "cpu", "--threads", 1]
API_KEY = "sk-correct-horse"
CLUSTER_PORT = r"listening for other nodes on (\S+)"


@pytest.fixture
def new_key(tmp_path):
    def write(name):
        assert run_troupe("keygen", tmp_path / name).returncode == 0
        return tmp_path / name

    return write


@pytest.fixture
def key(new_key):
    return new_key("cluster.key")


@pytest.fixture(scope="module")
def https(tmp_path_factory):
    """A folder with a root authority, and a chain for 127.0.0.1 through an intermediate one."""
    folder = tmp_path_factory.mktemp("https")
    for name, issuer in [("root", None), ("middle", "root"), ("leaf", "middle")]:
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
            -subj /CN={name} -keyout {name}.key -out {name}.pem"
        if issuer:
            command += f" -CA {issuer}.pem -CAkey {issuer}.key"
        if name == "leaf":
            command += " -addext subjectAltName=IP:127.0.0.1"
        else:
            command += " -addext keyUsage=keyCertSign"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    chain = (folder / "leaf.pem").read_text() + (folder / "middle.pem").read_text()
    (folder / "chain.pem").write_text(chain)
    return folder


def https_flags(https):
    return ["--tls-cert", https / "chain.pem", "--tls-key", https / "leaf.key"]


def https_port(node):
    return int(node.wait_for_log(r"listening on https://127\.0\.0\.1:(\d+)\n")[1])


def cluster_endpoint(node):
    return node.wait_for_log(CLUSTER_PORT)[1]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE_S)


def read_to_end(connection):
    received = b""
    with suppress(ConnectionResetError):
        while part := connection.recv(1 << 16):
            received += part
    return received


def exchange(node, request):
    with node.connect() as connection:
        connection.sendall(request)
        return read_to_end(connection)


def listening_hosts(node, inside=()):
    table = subprocess.check_output([*inside, "ss", "-Hltunp"], text=True)
    rows = [row for row in table.splitlines() if f"pid={node.process.pid}," in row]
    return sorted(row.split()[4].rpartition(":")[0] for row in rows)


def test_nothing_listens_beyond_loopback_unless_asked(start_node, key):
    assert listening_hosts(start_node(*LLAMA)) == ["127.0.0.1"]
    seed = start_node("--cluster", "127.0.0.1:0", "--cluster-key", key)
    joiner = start_node("--join", cluster_endpoint(seed), "--cluster-key", key)
    joiner.wait_for_log("connected to")
    assert listening_hosts(seed) == listening_hosts(joiner) == ["127.0.0.1"] * 2


@pytest.fixture
def machines(tmp_path):
    """Commands that enter "left" (10.0.0.1) and "right" (10.0.0.2): two machines on a cable of
    their own, each of which maps its own name to 127.0.1.1, as Debian does."""
    if subprocess.run(["unshare", "-rnmu", "true"]).returncode != 0:
        pytest.skip("this system does not let users make namespaces")
    with ExitStack() as holders:

        def create(name, other, launcher):
            hosts = tmp_path / f"{name}.hosts"
            hosts.write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n{other}\n")
            script = f'hostname {name}; mount --bind "$0" /etc/hosts; ip link set lo up; echo; cat'
            holder = subprocess.Popen(
                [*launcher, "sh", "-ec", script, hosts],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            assert holders.enter_context(holder).stdout.readline()
            return ["nsenter", "--preserve-credentials", "-U", "-n", "-m", "-u", f"-t{holder.pid}"]

        left = create("left", "10.0.0.2 right", ["unshare", "-rnmu"])
        right = create("right", "10.0.0.1 left", [*left, "unshare", "-nmu"])
        cable = f"link add eth0 type veth peer name eth0 netns {right[-1][2:]}"
        subprocess.run([*left, "ip", *cable.split()], check=True)
        for number, machine in enumerate([left, right], 1):
            script = f"ip address add 10.0.0.{number}/24 dev eth0; ip link set eth0 up"
            subprocess.run([*machine, "sh", "-ec", script], check=True)
        yield left, right


def test_an_address_beyond_loopback_is_refused_without_a_key(machines):
    for flags in [
        ["--cluster", "0.0.0.0"],
        ["--cluster", "10.0.0.1:7470"],
        ["--join", "right"],
        ["--join", "not-yet-known"],
        ["--etcd", "http://right:2379"],
        ["--cluster", "127.0.0.1", "--join", "10.0.0.2"],
        ["--cluster", "127.0.0.1", "--advertise", "10.0.0.1"],
    ]:
        ended = subprocess.run(
            [*machines[0], BINARY, "serve", *flags],
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert ended.returncode == 1, flags
        assert re.search(f"{flags[-2]} .*beyond loopback.*--cluster-key.*--insecure", ended.stderr)


@pytest.mark.parametrize(
    ("seeds", "keyed", "left_listens", "right_listens"),
    [
        ("left:7500,right:7501", True, "10.0.0.1:7500", "10.0.0.2:7501"),
        ("left:7500", True, "0.0.0.0:7500", "10.0.0.2:7470"),
        ("not-yet-known,10.0.0.1:7500", False, "10.0.0.1:7500", "10.0.0.2:7470"),
    ],
)
def test_one_join_list_opens_only_the_cluster_port_on_every_machine(
    machines, key, seeds, keyed, left_listens, right_listens
):
    flags = ["--join", seeds, *(["--cluster-key", key] if keyed else ["--insecure"])]
    with Node(*flags, inside=machines[1]) as right, Node(*flags, inside=machines[0]) as left:
        assert (cluster_endpoint(left), cluster_endpoint(right)) == (left_listens, right_listens)
        left.wait_for_log(f"connected to right at {right_listens}")
        right.wait_for_log("connected to left at 10.0.0.1:7500")
        assert listening_hosts(right, machines[1]) == ["10.0.0.2", "127.0.0.1"]
        with Node(*flags, inside=machines[1]) as second:
            assert cluster_endpoint(second) != right_listens
            left.wait_for_log(f"connected to right at {cluster_endpoint(second)}")


def test_a_cluster_port_on_the_machines_own_name_is_said_to_be_out_of_reach(machines, key):
    with Node("--cluster", "left", "--cluster-key", key, inside=machines[0]) as node:
        assert cluster_endpoint(node) == "127.0.1.1:7470"
        node.wait_for_log(r"--cluster left is 127\.0\.1\.1 here, which no other machine can join")


def test_a_node_without_a_key_is_not_led_beyond_loopback(machines):
    left, right = machines
    with (
        Node("--cluster", "0.0.0.0", "--insecure", inside=left) as seed,
        Node("--join", "left", "--insecure", inside=right),
    ):
        seed.wait_for_log("connected to right")
        with Node("--join", "127.0.0.1", inside=left) as cautious:
            cautious.wait_for_log(r"10\.0\.0\.2:7470.*beyond loopback")


@pytest.mark.parametrize(
    ("seed_key", "joiner_key", "joiner_says", "seed_says"),
    [
        ("one", "another", "a different cluster key", "a different cluster key"),
        ("one", None, "a cluster key and this node has none", "no cluster key"),
        (None, "one", "no cluster key", "a cluster key and this node has none"),
    ],
)
def test_both_sides_name_a_wrong_key(
    start_node, new_key, seed_key, joiner_key, joiner_says, seed_says
):
    def flags(name):
        return ["--cluster-key", new_key(name)] if name else []

    seed = start_node(*LLAMA, "--cluster", "127.0.0.1:0", *flags(seed_key))
    joining = ["--join", cluster_endpoint(seed), *flags(joiner_key)]
    for _ in range(2):
        joiner = start_node(*joining)
        joiner.wait_for_log(f"it has {joiner_says}")
    seed.wait_for_log(f"from 127.0.0.1: it has {seed_says}")
    assert seed.log.count("refused a cluster connection") == 1
    wait_for(lambda: joiner_says in str(joiner.ask("/status").body["problems"]), "the problem")
    assert joiner.ask("/v1/models").body["data"] == []
    assert len(seed.ask("/status").body["nodes"]) == 1


def test_only_the_holder_of_the_key_is_admitted(start_node, key, new_key):
    """These clients, unlike a node, do not mind whom they talk to."""
    seed = start_node("--cluster", "127.0.0.1:0", "--cluster-key", key)

    def first_byte(identity, version=ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.maximum_version = version
        if identity:
            context.load_cert_chain(identity)
        with connect(int(cluster_endpoint(seed).split(":")[1])) as connection:
            connection.sendall(b"troupe?K")
            assert connection.recv(8) == b"troupe!K"
            with context.wrap_socket(connection) as secured:
                return secured.recv(1)

    assert first_byte(key) == b"+"
    for attempt in [(None,), (new_key("another"),), (key, ssl.TLSVersion.TLSv1_2)]:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            first_byte(*attempt)


def test_a_frozen_peer_leaves_no_tls_relay_behind(start_node, key):
    def sockets():
        return subprocess.check_output(["ss", "-Hxp"], text=True).count(f"pid={seed.process.pid},")

    seed = start_node("--cluster", "127.0.0.1:0", "--cluster-key", key)
    alone = sockets()
    peer = start_node("--join", cluster_endpoint(seed), "--cluster-key", key)
    seed.wait_for_log("connected to")
    assert sockets() > alone
    peer.process.send_signal(signal.SIGSTOP)
    try:
        seed.wait_for_log("lost")
        wait_for(lambda: sockets() == alone, "the relay to end")
    finally:
        peer.process.send_signal(signal.SIGCONT)


def test_joining_the_http_port_by_mistake_is_explained(start_node):
    start_node("--join", f"127.0.0.1:{start_node(*LLAMA).port}").wait_for_log("an HTTP port")


def test_a_bad_key_file_stops_the_start(key, tmp_path):
    assert "never overwritten" in run_troupe("keygen", key).stderr
    cut = tmp_path / "cut"
    cut.write_bytes(key.read_bytes()[:200])
    for file, cause in [(cut, "no certificate"), (tmp_path / "gone", "No such file")]:
        message = refusal("--cluster", "127.0.0.1:0", "--cluster-key", file)
        assert f"cluster key {file}" in message and cause in message


def test_strangers_cost_little_and_are_dropped(start_node, key):
    seed = start_node("--cluster", "127.0.0.1:0", "--cluster-key", key)
    port = int(cluster_endpoint(seed).split(":")[1])
    start_node("--join", cluster_endpoint(seed), "--cluster-key", key).wait_for_log("connected to")
    memory, used = memory_mib(seed), cpu_seconds(seed)
    with ExitStack() as stack:
        strangers = [stack.enter_context(connect(port)) for _ in range(500)]
        for opening in [b"tro", b"troupe?K", b"troupe?K\x16\3\1"]:
            strangers.append(stack.enter_context(connect(port)))
            strangers[-1].sendall(opening)
        for stranger in strangers:
            stranger.settimeout(15)  # The limit is 4 s, and a busy machine may be late.
        assert {read_to_end(stranger) for stranger in strangers} == {b"", b"troupe!K"}
    # Sanitizers hold freed memory back, so the bound is loose; a thread that spun would take 4 s.
    assert memory_mib(seed) - memory < 8
    assert cpu_seconds(seed) - used < 1
    assert "lost" not in seed.log


@pytest.mark.parametrize("by_flag", [True, False])
def test_the_api_key_guards_all_routes_but_health_and_ready(start_node, by_flag):
    flags = ["--api-key", API_KEY] if by_flag else []
    node = start_node(*LLAMA, *flags, env={"TROUPE_API_KEY": "overruled" if by_flag else API_KEY})
    assert node.ask("/health").status == node.ask("/ready?probe=1").status == 200
    for path in ["/v1/models", "/v1/models/llama", "/status", "/health/../status", "/nowhere"]:
        assert node.ask(path).error(401)["code"] == "invalid_api_key"
    for path in ["/v1/completions", "/v1/chat/completions", "/tokenize"]:
        reply = node.ask(path, {"model": "llama", "prompt": "hi"})
        assert reply.error(401) and reply.headers["WWW-Authenticate"] == "Bearer"
    for wrong in [API_KEY[:-1], API_KEY + "x", API_KEY.upper(), "overruled"]:
        with pytest.raises(openai.AuthenticationError):
            node.client.with_options(api_key=wrong).models.list()
    assert node.client.with_options(api_key=API_KEY).models.list().data[0].id == "llama"


@pytest.mark.parametrize("line", ["GET /health", "GET /ready", "POST /"])
@pytest.mark.parametrize("body", ["Content-Length: 9999999", "Transfer-Encoding: chunked"])
def test_a_body_needs_the_api_key_on_any_route(start_node, line, body):
    node = start_node(*LLAMA, "--api-key", API_KEY)
    assert exchange(node, f"{line} HTTP/1.1\r\n{body}\r\n\r\n".encode()).startswith(b"HTTP/1.1 401")


def test_the_api_key_is_judged_from_the_headers_of_each_request(start_node):
    node = start_node(*LLAMA, "--api-key", API_KEY)
    upload = b"POST /tokenize HTTP/1.1\r\nContent-Length: 9999999\r\nExpect: 100-continue\r\n\r\n"
    assert exchange(node, upload).startswith(b"HTTP/1.1 401")
    status = "GET /status HTTP/1.1\r\n"
    replies = exchange(
        node, f"{status}authorization: bearer  {API_KEY}\r\n\r\n{status}\r\n".encode()
    )
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"401"]
    assert exchange(node, b"HEAD /status HTTP/1.1\r\n\r\n").endswith(b"\r\n\r\n")
    # A body that is on its way does not cost the client its answer.
    assert node.ask("/tokenize", b" " * (8 << 20)).error(401)


def test_an_api_key_that_could_never_be_sent_is_refused_unquoted():
    for unfit in [f"{API_KEY}\n", f" {API_KEY}"]:
        for message in [
            refusal(*LLAMA, "--api-key", unfit),
            refusal(*LLAMA, env={"TROUPE_API_KEY": unfit}),
        ]:
            assert API_KEY not in message and re.search("api.key", message, re.IGNORECASE)


def test_the_openai_client_works_over_https_with_a_key(start_node, https):
    node = start_node(*LLAMA, *https_flags(https), "--api-key", API_KEY)
    client = openai.OpenAI(
        base_url=f"https://127.0.0.1:{https_port(node)}/v1",
        api_key=API_KEY,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(
            verify=ssl.create_default_context(cafile=https / "root.pem")
        ),
    )
    request = {"model": "llama", "prompt": "hi", "max_tokens": 20, "temperature": 0}
    text = start_node(*LLAMA).complete(**request)["choices"][0]["text"]
    assert client.completions.create(**request, user="u" * 300_000).choices[0].text == text
    chunks = client.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_https_bears_silent_plain_and_departing_clients(start_node, https, endless_model):
    node = start_node(*endless_model, *https_flags(https))
    port = https_port(node)
    trusting = ssl.create_default_context(cafile=https / "root.pem")

    def secured(context=trusting):
        return context.wrap_socket(
            connect(port), server_hostname="127.0.0.1", suppress_ragged_eofs=False
        )

    def sequences():
        with secured() as connection:
            connection.sendall(b"GET /status HTTP/1.0\r\n\r\n")
            status = json.loads(read_to_end(connection).partition(b"\r\n\r\n")[2])
        return sum(each["running"] + each["waiting"] for each in status["instances"])

    with connect(port), connect(port) as plain:
        plain.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert re.match(rb"HTTP/1.1 400.*https://", read_to_end(plain), re.DOTALL)
        with pytest.raises(ssl.SSLCertVerificationError):
            secured(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        body = json.dumps(
            {
                "model": "endless",
                "prompt": "a",
                "max_tokens": 500_000,
                "ignore_eos": True,
                "stream": True,
            }
        )
        with secured() as leaver:
            head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
            leaver.sendall((head + body).encode())
            wait_for(lambda: sequences() == 1, "the request to run")
        wait_for(lambda: sequences() == 0, "the request to be cancelled")


def test_bad_https_files_stop_the_start(https):
    for certificate, key, cause in [
        ("chain.pem", None, "--tls-key"),
        (None, "leaf.key", "--tls-cert"),
        ("gone.pem", "leaf.key", "No such file"),
        ("leaf.key", "chain.pem", "no certificate"),
        ("chain.pem", "chain.pem", "no unencrypted private key"),
        ("chain.pem", "root.key", "does not belong"),
    ]:
        flags = ["--tls-cert", https / certificate] if certificate else []
        assert cause in refusal(*LLAMA, *flags, *(["--tls-key", https / key] if key else []))


def test_keys_and_prompts_never_appear_in_logs(start_node, key, new_key):
    prompt, wrong_api_key, wrong_key = "the password is swordfish", "sk-a-typo", new_key("another")
    verbose = ["--log-level", "debug", "--api-key", API_KEY]
    seed = start_node(*LLAMA, *verbose, "--cluster", "127.0.0.1:0", "--cluster-key", key)
    door = start_node(*verbose, "--join", cluster_endpoint(seed), "--cluster-key", key)
    stranger = start_node(*verbose, "--join", cluster_endpoint(seed), "--cluster-key", wrong_key)
    stranger.wait_for_log("different cluster key")

    client = door.client.with_options(api_key=API_KEY)
    wait_for(lambda: client.models.list().data, "the model of the other node")
    client.completions.create(model="llama", prompt=prompt, max_tokens=4, stop=[prompt])
    for faulty in [{"model": "gone"}, {"prompt": prompt * 2000}, {"temperature": prompt}]:
        with pytest.raises(openai.APIStatusError):
            client.completions.create(**{"model": "llama", "prompt": prompt, **faulty})
    with suppress(openai.BadRequestError):
        client.chat.completions.create(
            model="llama", messages=[{"role": "user", "content": prompt}], max_tokens=4
        )
    with pytest.raises(openai.AuthenticationError) as refused:
        client.with_options(api_key=wrong_api_key).completions.create(model="llama", prompt=prompt)
    exchange(door, f"{prompt}\r\nAuthorization: Bearer {API_KEY}\r\n\r\n".encode())
    with connect(int(cluster_endpoint(seed).split(":")[1])) as misdirected:
        misdirected.sendall(f"{API_KEY} {prompt}".encode())
        read_to_end(misdirected)

    said = str(refused.value)
    for node in [seed, door, stranger]:
        node.process.terminate()
        node.process.wait(PATIENCE_S)
        said += node.log
    key_lines = (key.read_text() + wrong_key.read_text()).splitlines()
    for secret in ["swordfish", API_KEY[:8], wrong_api_key, *key_lines]:
        assert secret not in said
