"""Servers on the loopback address: a static one with fault injection, and fakes of S3 and the Hub."""

import base64
import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug import Response


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def respond(self, body, status=200, byte_limit=None, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:byte_limit])
            time.sleep(0.3 * bool(byte_limit))  # Let the client read the partial body before the disconnect.

    def respond_with_range(self, body, byte_limit=None, **headers):
        if match := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.respond(body[int(match[1]) : int(match[2] or len(body)) + 1], 206, byte_limit, **headers)
        return self.respond(body, 200, byte_limit, **headers)


class StaticHandler(Handler):
    """A server of `server.directory`. Each of `server.faults` is injected into one response for the data file."""

    def do_GET(self):
        server, path = self.server, self.server.directory / urlsplit(self.path).path.lstrip("/")
        if server.login and self.headers["Authorization"] != f"Basic {base64.b64encode(server.login).decode()}":
            return self.respond(b"", 401)
        if not path.is_file():
            return self.respond(b"", server.missing_status)
        body, fault = path.read_bytes(), None
        if path.suffix == ".hdf5":
            server.ranges.append(self.headers["Range"])
            fault = server.faults.pop(0) if server.faults else None
        if fault in ("error", "ignore ranges", "too long"):
            return self.respond(body + b"x" * (fault == "too long"), 500 if fault == "error" else 200)
        body = body[:-1] + bytes([body[-1] ^ (fault == "flip")])
        return self.respond_with_range(body, byte_limit=5000 if fault == "disconnect" else None)


class FakeS3:
    """Moto's S3 as a WSGI app, modified to respond like other stores and like a public bucket."""

    def __init__(self):
        self.moto = create_backend_app("s3")
        self.create_only = "aws"
        self.before_claim = []
        self.lock = threading.Lock()

    def __call__(self, environ, start_response):
        if environ.get("HTTP_IF_NONE_MATCH") and self.before_claim:
            self.before_claim.pop()()
        # Moto's create-only write is a check and then a write, so it is atomic only under a lock.
        with self.lock:
            return self.make_response(environ)(environ, start_response)

    def make_response(self, environ):
        if self.create_only == "ignored":
            environ.pop("HTTP_IF_NONE_MATCH", None)
        if self.create_only == "refused" and environ.get("HTTP_IF_NONE_MATCH"):
            return self.make_error("NotImplemented", 501)
        # Anybody may fetch a file, but only the owner may write or list, or learn that a file is missing.
        anonymous = "HTTP_AUTHORIZATION" not in environ
        if anonymous and (environ["REQUEST_METHOD"] not in ("GET", "HEAD") or environ["QUERY_STRING"]):
            return self.make_error("AccessDenied", 403)
        environ.setdefault("HTTP_AUTHORIZATION", "AWS4-HMAC-SHA256 Credential=key/20260101/us-east-1/s3/aws4_request")
        response = Response.from_app(self.moto, environ, buffered=True)
        if anonymous and response.status_code == 404:
            return self.make_error("AccessDenied", 403)
        if response.status_code == 412 and self.create_only != "aws":
            return self.make_error("PreconditionFailed", 412)
        return response

    def make_error(self, code, status):
        return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


class HubHandler(Handler):
    """The calls that huggingface_hub makes for small datasets. `server.repos` maps ids to files, all private.

    Each of `server.before_commit` is called once, just before a commit arrives.
    """

    def parse_request(self):
        if not super().parse_request():
            return False
        if not self.headers["Authorization"]:
            self.respond({"error": "Invalid username or password."}, 401, X_Error_Code="RepoNotFound")
        return bool(self.headers["Authorization"])

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        if path == "/api/repos/create":
            request = json.loads(body)
            self.server.repos.setdefault(repo := f"{request['organization']}/{request['name']}", {})
            return self.respond({"url": f"{self.server.url}/datasets/{repo}"})
        repo, endpoint = re.match(r"/api/datasets/([^/]+/[^/]+)/([-\w]+)", path).groups()
        if endpoint == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.respond({"files": [{"path": file["path"]} | modes for file in json.loads(body)["files"]]})
        if endpoint == "paths-info":
            return self.respond([e for e in self.list_entries(repo) if e["path"] in parse_qs(body.decode())["paths"]])
        if self.server.before_commit:
            self.server.before_commit.pop()()
        header, *files = (json.loads(line)["value"] for line in body.splitlines())
        if header.get("parentCommit", self.get_commit_hash(repo)) != self.get_commit_hash(repo):
            return self.respond({"error": "The branch has moved."}, 412)
        self.server.repos[repo].update({file["path"]: base64.b64decode(file["content"]) for file in files})
        self.server.commits.append(len(files))
        return self.respond(
            {"commitUrl": f"{self.server.url}/datasets/{repo}/commit/1", "commitOid": self.get_commit_hash(repo)}
        )

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/api/datasets":
            return self.respond([{"id": repo} for repo in self.server.repos])
        match = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", unquote(url.path))
        if not match or match[1] not in self.server.repos:
            return self.respond({}, 404, X_Error_Code="RepoNotFound")
        (repo, endpoint, subpath), files = match.groups(), self.server.repos[match[1]]
        if endpoint == "resolve" and subpath in files:
            etag = hashlib.sha1(files[subpath]).hexdigest()
            return self.respond_with_range(files[subpath], ETag=f'"{etag}"', X_Repo_Commit=self.get_commit_hash(repo))
        if endpoint in (None, "revision"):
            return self.respond(
                {"id": repo, "sha": self.get_commit_hash(repo), "siblings": [{"rfilename": f} for f in files]}
            )
        recursive, prefix = "recursive=true" in url.query.lower(), f"{subpath}/" * bool(subpath)
        children = [e for e in self.list_entries(repo) if e["path"].startswith(prefix)]
        if endpoint == "tree" and (children or not subpath):
            return self.respond(
                [entry for entry in children if recursive or "/" not in entry["path"].removeprefix(prefix)]
            )
        return self.respond({}, 404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET

    def get_commit_hash(self, repo):
        return hashlib.sha1(repr(self.server.repos[repo]).encode()).hexdigest()

    def list_entries(self, repo):
        files = self.server.repos[repo]
        directories = {name[:index] for name in files for index, character in enumerate(name) if character == "/"}
        entries = [{"type": "file", "path": name, "size": len(content), "oid": "0"} for name, content in files.items()]
        return entries + [{"type": "directory", "path": name, "oid": "0"} for name in directories]


@contextmanager
def run_server(handler, **state):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(state, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
