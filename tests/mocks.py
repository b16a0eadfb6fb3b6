"""Stand-ins for the Hugging Face Hub, on loopback, and for programs on the PATH."""

import hashlib
import json
import os
import re
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def install_programs(monkeypatch, **sources):
    folder = Path("bin").resolve()
    folder.mkdir(exist_ok=True)
    for name, source in sources.items():
        (folder / name).write_text(f"#!{sys.executable}\nimport os, sys\n{source}")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


class _Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append((self.command, path))
        trouble = hub.troubles.pop(0) if hub.troubles and path.startswith("/api/data") else 200
        time.sleep(trouble if trouble < 100 else 0)
        listing = re.fullmatch(r"/api/\w+/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        file = re.fullmatch(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        found = listing or file
        files = hub.repositories.get(found and found[1])
        if trouble > 200 or files is None:
            return self.reply(trouble if trouble > 200 else 404, b"{}", "")
        commit = found[2] if len(found[2] or "") == 40 else "0" * 40
        facts = {"id": found[1], "sha": commit, "siblings": [{"rfilename": n} for n in files]}
        return self.reply(200, json.dumps(facts).encode() if listing else files[file[3]], commit)

    do_HEAD = do_GET

    def reply(self, status, body, commit):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


@contextmanager
def loopback_hub():
    """Fill `repositories`. `troubles` are statuses or delays for the next requests of a dataset."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as hub:
        hub.repositories, hub.requests, hub.troubles = {}, [], []
        hub.environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(Path("hugging-face").resolve()),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
