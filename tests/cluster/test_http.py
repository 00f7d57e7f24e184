"""HTTP as it is on the wire."""

import http.client
import json

import pytest

BODY = json.dumps({"model": "llama", "prompt": "hi", "max_tokens": 3, "ignore_eos": True}).encode()
STREAMED = BODY[:-1] + b', "stream": true}'
POST = b"POST /v1/completions HTTP/1.1\r\nHost: test\r\n"
HEALTH = b"GET /health?probe=1 HTTP/1.1\r\nHost: test\r\n\r\n"


def post(body, start=POST):
    return start + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


class Wire:
    def __init__(self, connection):
        self.send = connection.sendall
        self.incoming = connection.makefile("rb")

    def head(self):
        return int(self.incoming.readline().split()[1]), http.client.parse_headers(self.incoming)

    def response(self):
        status, headers = self.head()
        if "Content-Length" in headers:
            return status, self.incoming.read(int(headers["Content-Length"]))
        assert headers["Transfer-Encoding"] == "chunked"
        body = b""
        while True:
            size = int(self.incoming.readline(), 16)
            body += self.incoming.read(size)
            assert self.incoming.read(2) == b"\r\n"
            if size == 0:
                return status, body

    def completion_tokens(self):
        return json.loads(self.response()[1])["usage"]["completion_tokens"]


@pytest.fixture
def wire(tiny):
    with tiny.connect() as connection:
        yield Wire(connection)


@pytest.mark.parametrize("pipelined", [False, True], ids=["in turn", "pipelined"])
def test_one_connection_carries_streams_errors_and_plain_replies(wire, pipelined):
    exchanges = [
        (post(STREAMED), 200, b"data: [DONE]\n\n"),
        (post(b"{"), 400, b"not valid JSON"),
        (post(BODY) + b"\r\n", 200, b'"completion_tokens":3'),
        (HEALTH, 200, b'"ok"'),
    ]
    if pipelined:
        wire.send(b"".join(request for request, _, _ in exchanges))
    for request, wanted_status, wanted_text in exchanges:
        if not pipelined:
            wire.send(request)
        status, body = wire.response()
        assert status == wanted_status and wanted_text in body


def test_a_client_that_expects_to_be_asked_for_its_body_is_asked(wire):
    wire.send(POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(BODY))
    assert wire.head()[0] == 100
    wire.send(BODY)
    assert wire.completion_tokens() == 3


def test_a_body_may_come_in_chunks(wire):
    wire.send(POST + b"Transfer-Encoding: chunked\r\n\r\n")
    for part in (BODY[:5], BODY[5:], b""):
        wire.send(b"%x\r\n%s\r\n" % (len(part), part))
    assert wire.completion_tokens() == 3


def test_an_unfinished_request_holds_nobody_up(tiny, wire):
    request = post(BODY)
    for part in (request[:9], request[9:-5]):
        wire.send(part)
        assert tiny.ask("/v1/completions", BODY).status == 200
    wire.send(request[-5:])
    assert wire.completion_tokens() == 3


def test_an_http_1_0_stream_is_not_chunked_and_ends_with_the_connection(wire):
    wire.send(post(STREAMED, b"POST /v1/completions HTTP/1.0\r\n"))
    status, headers = wire.head()
    assert status == 200 and "Transfer-Encoding" not in headers
    body = wire.incoming.read()
    assert body.startswith(b"data: {") and body.endswith(b"\n\ndata: [DONE]\n\n")


def test_head_gets_no_body(wire):
    wire.send(b"HEAD /health HTTP/1.1\r\n\r\n" + post(BODY))
    assert wire.head()[0] == 200
    assert wire.completion_tokens() == 3


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (POST + b"Content-Length: %d\r\n\r\n" % (17 << 20), 413, "16 MiB"),
        (post(b" " * (17 << 20)), 413, "16 MiB"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % (17 << 20), 413, "16 MiB"),
        (POST + b"Cookie: " + b"x" * (65 << 10) + b"\r\n\r\n", 431, "64 KiB"),
        (POST + b"Content-Length: some\r\n\r\n", 400, "Content-Length"),
        (b"\x16\x03\x01 hello\r\n\r\n", 400, "not HTTP"),
    ],
    ids=["announced body", "sent body", "chunk", "header", "length", "tls"],
)
def test_what_cannot_be_read_is_refused_and_the_connection_closed(tiny, wire, sent, status, cause):
    wire.send(sent)
    got, body = wire.response()
    assert got == status and cause in json.loads(body)["error"]["message"]
    assert wire.incoming.read() == b""
    assert tiny.ask("/health").status == 200
