"""A Hugging Face hub with one model, which notes the files that are downloaded."""

import hashlib
import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

FILES_PER_PAGE = 2


def using(cache: Path, hub: str | None = None) -> dict[str, str]:
    """The variables for this cache, and for this hub or none."""
    variables = {"HF_HOME": str(cache), "HF_HUB_CACHE": str(cache), "HF_TOKEN": ""}
    return variables | {"HF_HUB_OFFLINE": "0" if hub else "1", "HF_ENDPOINT": hub or ""}


@contextmanager
def silent_hub(cache: Path) -> Iterator[dict[str, str]]:
    """The variables for a hub that never answers, so that a node goes on waiting for its files."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield using(cache, url) | {"HF_HUB_ETAG_TIMEOUT": "600", "HF_HUB_DOWNLOAD_TIMEOUT": "600"}


@contextmanager
def mock_hub(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Serves `folder` under any name. Gives its URL, and the list of downloads."""
    downloads: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        @property
        def name(self) -> str:
            return self.path.partition("/resolve/")[2].partition("/")[2]

        def list_files(self) -> None:
            files = sorted(each for each in folder.rglob("*") if each.is_file())
            entries = [{"type": "file", "path": str(each.relative_to(folder))} for each in files]
            start = int(self.path.partition("cursor=")[2] or 0)
            end = start + FILES_PER_PAGE
            self.send_response(200)
            if end < len(entries):
                page = f"http://{self.headers['Host']}{self.path.partition('?')[0]}"
                self.send_header("Link", f'<{page}?recursive=true&cursor={end}>; rel="next"')
            self.end_headers()
            self.wfile.write(json.dumps(entries[start:end]).encode())

        def answer(self) -> bytes:
            file = folder / self.name
            content = file.read_bytes() if file.exists() else b""
            self.send_response(200 if file.exists() else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            if file.exists():
                self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_HEAD(self) -> None:
            self.answer()

        def do_GET(self) -> None:
            if self.path.startswith("/api/"):
                self.list_files()
            else:
                downloads.append(self.name)
                self.wfile.write(self.answer())

        def log_message(self, *_: object) -> None:
            """Keeps the tests' output quiet."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", downloads
        finally:
            server.shutdown()
