"""Serves one small package each to git, Go, pip and npm, over HTTP and HTTPS. Its key and certificate are in /tls."""

import json
import os
import re
import ssl
import subprocess
import tarfile
import tempfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def write(name: str, text: str) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def write_zip(name: str, files: dict[str, str]) -> None:
    write(name, "")
    with zipfile.ZipFile(name, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)


def publish() -> None:
    write("page", "reached")
    subprocess.run(
        ["git", "init", "--quiet", "--bare", "--initial-branch=main", "repo.git"],
        check=True,
    )

    write("go/example.com/greet/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
    write("go/example.com/greet/@v/v1.0.0.mod", "module example.com/greet\n")
    write_zip(
        "go/example.com/greet/@v/v1.0.0.zip",
        {"example.com/greet@v1.0.0/page": "reached"},
    )

    write_zip(
        "pip/greet/greet-1.0-py3-none-any.whl",
        {
            "greet.py": "print('reached')",
            "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
            "greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "greet-1.0.dist-info/RECORD": "",
        },
    )

    package = {"name": "greet", "version": "1.0.0"}
    write("package/package.json", json.dumps(package))
    write("package/index.js", "console.log('reached')")
    with tarfile.open("greet.tgz", "w:gz") as archive:
        archive.add("package")
    version = {**package, "dist": {"tarball": "https://files.example.com/greet.tgz"}}
    write(
        "npm/greet",
        json.dumps(
            {
                "name": "greet",
                "dist-tags": {"latest": "1.0.0"},
                "versions": {"1.0.0": version},
            }
        ),
    )


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        # npm may send a whole URL through a tunnel, which any real server takes.
        self.path = re.sub("^http://[^/]+", "", self.path)
        if self.path.startswith("/repo.git/"):
            self.do_POST()
        else:
            super().do_GET()

    def do_POST(self) -> None:
        path, _, query = self.path.partition("?")
        env = {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "anyone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        head, _, content = answer.partition(b"\r\n\r\n")
        self.wfile.write(
            b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n%s\r\n\r\n%s"
            % (len(content), head, content)
        )


os.chdir(tempfile.mkdtemp())
publish()
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tls/certificate.pem", "/tls/key.pem")
plain, secure = (
    ThreadingHTTPServer(("", 80), Handler),
    ThreadingHTTPServer(("", 443), Handler),
)
secure.socket = context.wrap_socket(secure.socket, server_side=True)
threading.Thread(target=plain.serve_forever).start()
print("ready", flush=True)
secure.serve_forever()
