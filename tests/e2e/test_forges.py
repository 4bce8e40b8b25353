"""The real `gh` and git against a forge on loopback. `glab` takes the same tests wherever it is installed."""

import shutil
from pathlib import Path

import anyio
import pytest

from piewf_protocol.errors import Code
from piewfd.workspaces.git import Git
from piewfd.workspaces.landing.forge import Address, address_of, find_forge
from piewfd.workspaces.landing.proposal import Proposal
from tests.support.forge import TOKEN, URL_TOKEN, serving_forge
from tests.support.world import refusal

PROGRAMS = ["gh", *(["glab"] if shutil.which("glab") else [])]
BRANCH = "piewf/abcd1234-fix"


@pytest.fixture(params=PROGRAMS)
def program(request):
    return request.param


@pytest.fixture
def forge(world, program):
    with serving_forge(world, program) as forge:
        yield forge


def environment(world, program, without=()):
    env = {name: value for name, value in world.env.items() if name not in without}
    return env | {"PATH": f"{Path(shutil.which(program)).parent}:{env['PATH']}"}


@pytest.fixture
def find(world, program):
    def find(onto="main", without=(), **variables):
        git = Git(str(world.project), environment(world, program, without) | variables)
        return anyio.run(Proposal.find, git, onto, "piewf/abcd1234/fix")

    return find


def commit_on(world, parent, subject):
    return world.git("commit-tree", f"{parent}^{{tree}}", "-p", parent, "-m", subject)


def publish(proposal, commit, title="Fix it", body="Why.", draft=False):
    return anyio.run(lambda: proposal.publish(commit, title, body, draft=draft))


def propose(world, proposal, subject, **options):
    return publish(proposal, commit_on(world, anyio.run(proposal.start).commit, subject), **options)


def test_a_pull_request_is_opened_once_and_then_added_to(world, forge, find):
    theirs = forge.commit("main", "theirs.txt")
    world.git("commit", "--allow-empty", "-m", "Not pushed")
    stale = find()
    assert anyio.run(stale.start) == (theirs, theirs)
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"

    first, title, body = commit_on(world, theirs, "First"), "--web $(date) :branch", "@/etc/passwd {owner} \\1 é"
    url = publish(find(), first, title, body, draft=True)
    assert publish(stale, first, title, body) == url
    [pull] = forge.pulls
    assert (pull["url"], pull["title"], pull["draft"], pull["branch"]) == (url, title, True, BRANCH)
    assert body in pull["body"] and world.git("branch", "--format=%(refname:short)") == "main"

    reviewers = forge.commit(BRANCH, "review.txt")
    pull["body"] += "\nA reviewer's note."
    assert publish(find(), commit_on(world, first, "Behind")) is None
    assert publish(find(), first) == url and forge.git("rev-parse", BRANCH) == reviewers
    assert propose(world, find(), "Second", body="More \\1.") == url
    assert forge.git("log", "--format=%s", f"main..{BRANCH}").splitlines() == ["Second", "Add review.txt", "First"]
    assert "More \\1." in pull["body"] and body not in pull["body"] and pull["body"].endswith("A reviewer's note.")

    pull["state"] = "merged"
    after = find()
    assert anyio.run(after.start) == (theirs, theirs) and list(after.standing) == [url]
    assert publish(after, forge.tip_of(pull)) == url
    assert propose(world, after, "Third") != url
    assert [each["branch"] for each in forge.pulls] == [BRANCH, f"{BRANCH}.2"]


def test_a_fork_gets_the_branch_and_its_upstream_the_pull_request(world, forge, find):
    forge.add("mine", "me/project")
    world.git("branch", "work")
    for key, value in {"branch.work.remote": "origin", "branch.work.merge": "refs/heads/main"}.items():
        world.git("config", key, value)
    world.git("config", "remote.pushDefault", "mine")

    assert propose(world, find("work"), "First") == propose(world, find("work"), "Second")
    assert [(each["repository"], each["base"], each["source"]) for each in forge.pulls] == [
        ("team/project", "main", "me/project")
    ]
    assert forge.git("rev-list", "--count", f"main..{BRANCH}", repository="me/project") == "2"
    assert not forge.git("branch", "--list", BRANCH)


def test_what_stands_in_the_way_is_named_with_the_next_step(world, forge, find, program):
    def refused(action, *arguments, **options):
        failure = refusal(action, *arguments, **options)
        assert failure.code == Code.LAND_FAILED and TOKEN not in failure.message and URL_TOKEN not in failure.message
        return failure.message

    host, token = forge.login(program)
    assert f"neither is logged in at {forge.host}" in refused(find, without=[host])
    assert not forge.api_requests, "The token must not go to a host that the user has not named."
    assert f"`{program} auth login --hostname {forge.host}`" in refused(find, without=[token])
    assert "Bad credentials" in refused(find, **{token: "an-expired-token"})
    (only_git := world.root / "only-git").mkdir()
    (only_git / "git").symlink_to(shutil.which("git"))
    assert f"needs `{program}`" in refused(find, PATH=str(only_git))
    assert "`git push origin unpushed`" in refused(anyio.run, find("unpushed").start)

    hook = world.write(".git/hooks/pre-push", '#!/bin/sh\necho "Not to $2" >&2; exit 1')
    hook.chmod(0o755)
    assert f"Not to https://{forge.host}/team/project.git" in refused(propose, world, find(), "First")
    hook.unlink()
    forge.before_opening = lambda: "Drafts are not supported"
    assert "Drafts are not supported" in refused(propose, world, find(), "First")

    world.git("remote", "rename", "origin", "one")
    world.git("remote", "add", "two", forge.folder)
    assert "several remotes" in refused(find)
    world.git("remote", "remove", "one")
    assert "no repository on GitHub or GitLab" in refused(find)
    world.git("remote", "remove", "two")
    assert "`git remote add origin URL`" in refused(find)


def test_a_stored_login_tells_the_kind_of_a_host(world, forge, find, program):
    stored = {
        # Newer releases look the token up by the host without its port.
        "gh": ("gh/hosts.yml", {host: {"user": "me", "oauth_token": TOKEN} for host in (forge.host, "127.0.0.1")}),
        "glab": ("glab-cli/config.yml", {"hosts": {forge.host: {"token": TOKEN}}}),
    }
    file, content = stored[program]
    world.write(world.root / "home" / ".config" / file, content).chmod(0o600)
    assert propose(world, find(without=forge.login(program)), "First") == forge.pulls[0]["url"]


@pytest.mark.parametrize(
    ("url", "found"),
    [
        ("https://me:secret@github.com/team/project.git", ("gh", "github.com", "team/project")),
        ("git@github.com:team/project.git", ("gh", "github.com", "team/project")),
        ("ssh://git@ssh.github.com:443/team/project", ("gh", "github.com", "team/project")),
        ("https://gitlab.com/group/sub/project/", ("glab", "gitlab.com", "group/sub/project")),
        ("ssh://git@code.invalid:2222/group/project.git", ("glab", "code.invalid", "group/project")),
    ],
)
def test_a_remotes_host_chooses_the_program(url, found):
    address = address_of(url)
    forge = anyio.run(find_forge, address, address, {"PATH": "/nowhere", "GITLAB_HOST": "https://code.invalid/"})
    assert (forge.program, forge.host, forge.base) == found


def test_other_remotes_have_no_address():
    urls = ["/srv/a/b.git", "../a/b", "file:///srv/a/b", "https://host:port/a/b", "-oProxyCommand=x:a/b"]
    assert list(filter(address_of, urls)) == []
    assert address_of("https://host:8443/a/b") == Address("host:8443", "a/b", is_ssh=False)
