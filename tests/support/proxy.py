"""nginx, set up as the manual says."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from support.nodes import ROOT, Node, reserved_port, wait_for

NGINX_PROGRAM = shutil.which("nginx") or ROOT / ".cache/nginx/nginx"


@contextmanager
def nginx_before(doors: Sequence[Node], folder: Path) -> Iterator[int]:
    """Runs it in front of two doors, and gives its port on 127.0.0.1."""
    manual = (ROOT / "docs/clusters.md").read_text()
    (site,) = re.findall(r"```nginx\n(.*?)```", manual, re.DOTALL)
    for number, door in enumerate(doors, 1):
        site = site.replace(f"door-{number}:8080", f"127.0.0.1:{door.port}")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    with reserved_port() as port:
        site, listeners = re.subn(r"listen \d+", f"listen 127.0.0.1:{port}", site)
        assert listeners == 1
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}"
            f"http {{ access_log off; {folders} {site} }}"
        )
        with subprocess.Popen(
            [NGINX_PROGRAM, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        ) as server:
            try:
                wait_for((folder / "nginx.pid").exists, "nginx to listen")
                yield port
            finally:
                server.terminate()
