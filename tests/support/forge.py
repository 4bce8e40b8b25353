"""A forge on loopback for the real `gh`, `glab` and `git`: bare repositories, and the few API routes that we use."""

import json
import re
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

from tests.support.tls import make_certificate

TOKEN = "made-up-forge-token"
URL_TOKEN = "made-up-token-in-a-url"
_NO_REPORTS = {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "0", "GLAB_CHECK_UPDATE": "0", "GLAB_SEND_TELEMETRY": "0"}


class Forge(ThreadingHTTPServer):
    def __init__(self, world):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.world, self.folder, self.host = world, world.root / "forge", f"127.0.0.1:{self.server_port}"
        certificate, key = make_certificate(self.folder)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.trust = {"SSL_CERT_FILE": str(certificate), "GIT_SSL_CAINFO": str(certificate), **_NO_REPORTS}
        self.repositories, self.pulls, self.api_requests = [], [], []
        self.before_opening = self.after_opening = lambda: None
        """The first may return a reason to refuse."""

    def login(self, program):
        if program == "gh":
            return {"GH_HOST": self.host, "GH_ENTERPRISE_TOKEN": TOKEN}
        return {"GITLAB_HOST": self.host, "GITLAB_TOKEN": TOKEN}

    def add(self, remote, path):
        """Copies the project to the forge, as one of its remotes."""
        self.repositories.append(path)
        self.world.git("clone", "--bare", "--single-branch", ".", self.folder / f"{path}.git")
        self.world.git("remote", "add", remote, f"https://{URL_TOKEN}@{self.host}/{path}.git")

    def git(self, *arguments, repository="team/project"):
        return self.world.git(*arguments, cwd=self.folder / f"{repository}.git")

    def commit(self, branch, file, content="theirs\n"):
        """Somebody else pushes a commit."""
        clone = self.folder / f"clone-{file}"
        self.world.git("clone", "--branch", branch, self.folder / "team/project.git", clone)
        (clone / file).write_text(content)
        for command in (["add", file], ["commit", "-m", f"Add {file}"], ["push"]):
            self.world.git(*command, cwd=clone)
        return self.git("rev-parse", branch)

    def open(self, repository, source, branch, base, title, body, draft):
        pull = {"repository": repository, "source": source, "branch": branch, "base": base, "state": "open"}
        if reason := self.before_opening():
            return 422, {"message": reason}
        if any(pull.items() <= each.items() for each in self.pulls):
            return 422, {"message": "A pull request already exists"}
        if not self.git("branch", "--list", branch, repository=source) or len(body) > 65536 or len(title) > 255:
            return 422, {"message": "Validation Failed"}
        number = len(self.pulls) + 1
        url = f"https://{self.host}/{repository}/pull/{number}"
        self.pulls.append(pull | {"number": number, "url": url, "title": title, "body": body, "draft": draft})
        self.after_opening()
        return 201, {"html_url": url, "web_url": url}

    def tip_of(self, pull):
        return self.git("rev-parse", pull["branch"], repository=pull["source"])

    def github(self, method, path, query, sent):
        _, owner, name, *rest = path.split("/")
        if (repository := f"{owner}/{name}") not in self.repositories:
            return 404, {"message": "Not Found"}
        match method, rest:
            case "GET", []:
                return 200, {"full_name": repository, "owner": {"login": owner}}
            case "GET", ["pulls"]:
                return 200, [
                    {
                        "number": each["number"],
                        "html_url": each["url"],
                        "state": "open" if each["state"] == "open" else "closed",
                        "merged_at": "2026-01-01T00:00:00Z" if each["state"] == "merged" else None,
                        "base": {"ref": each["base"]},
                        "head": {"sha": self.tip_of(each)},
                        "body": each["body"],
                    }
                    for each in self.pulls
                    if f"{each['source'].split('/')[0]}:{each['branch']}" == query["head"]
                    and query.get("state", "open") in ("all", each["state"])
                ]
            case "POST", ["pulls"]:
                source, branch = sent["head"].split(":")
                texts = (sent[key] for key in ("base", "title", "body", "draft"))
                return self.open(repository, f"{source}/{name}", branch, *texts)
            case "PATCH", ["pulls", number]:
                self.pulls[int(number) - 1].update(sent)
                return 200, {}

    def gitlab(self, method, path, query, sent):
        _, project, *rest = path.split("/")
        repository = self.repositories[int(project)] if project.isdigit() else unquote(project)
        if repository not in self.repositories:
            return 404, {"message": "404 Project Not Found"}
        match method, rest:
            case "GET", []:
                return 200, {"id": self.repositories.index(repository)}
            case "GET", ["merge_requests"]:
                return 200, [
                    {
                        "iid": each["number"],
                        "web_url": each["url"],
                        "state": each["state"].replace("open", "opened"),
                        "target_branch": each["base"],
                        "source_project_id": self.repositories.index(each["source"]),
                        "sha": self.tip_of(each),
                        "description": each["body"],
                    }
                    for each in self.pulls
                    if each["branch"] == query["source_branch"]
                ]
            case "POST", ["merge_requests"]:
                target, title = self.repositories[sent["target_project_id"]], sent["title"].removeprefix("Draft: ")
                branches = sent["source_branch"], sent["target_branch"]
                return self.open(target, repository, *branches, title, sent["description"], title != sent["title"])
            case "PUT", ["merge_requests", number]:
                self.pulls[int(number) - 1]["body"] = sent["description"]
                return 200, {}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        forge, (path, _, query) = self.server, self.path.partition("?")
        content = b"".join(self.chunks())
        if not (api := re.fullmatch(r"/api/(?:v(3|4)/|graphql)(.*)", path)):
            return self.serve_git(path, query, content)
        forge.api_requests.append(f"{self.command} {path}")
        if TOKEN not in f"{self.headers['Authorization']} {self.headers['Private-Token']}":
            status, answer = 401, {"message": "Bad credentials"}
        elif api[2] in ("", "user"):  # `auth status` asks who the user is.
            status, answer = 200, {"data": {"viewer": {"login": "me"}}, "username": "me"}
        else:
            route = forge.github if api[1] == "3" else forge.gitlab
            status, answer = route(self.command, api[2], dict(parse_qsl(query)), json.loads(content or "null"))
        return self.answer(status, "application/json", json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = do_PUT = respond  # noqa: N815

    def chunks(self):
        yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
        size = self.headers["Transfer-Encoding"] == "chunked"
        while size:
            size = int(self.rfile.readline(), 16)
            yield self.rfile.read(size + 2)[:size]

    def serve_git(self, path, query, content):
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "me",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=content, env=self.server.world.env | variables, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.get("Status", "200")[:3]), headers.get("Content-Type", "text/plain"), body)

    def answer(self, status, kind, body):
        with suppress(OSError):  # A test may have killed the client.
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving_forge(world, program="gh"):
    """The project's `origin` is on it, and the world's commands are logged in."""
    with Forge(world) as forge:
        threading.Thread(target=forge.serve_forever, args=[0.02], daemon=True).start()
        added = forge.trust | forge.login(program)
        world.env.update(added)
        try:
            forge.add("origin", "team/project")
            yield forge
        finally:
            forge.shutdown()
            for name in added:
                world.env.pop(name, None)
