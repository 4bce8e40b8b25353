from pathlib import Path

import pytest

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.bubblewrap import BwrapConfig
from tests.support.checkouts import Project, contents, write


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.commit({".gitignore": "node_modules\n.env*\nout\n", ".worktreeinclude": ".env*\nout\n", "lib/index.js": ""})
    return project


async def test_workspace_packages_resolve_to_the_worktree(project, runtime):
    alias = project.folder / "alias"
    alias.symlink_to(project.checkout)
    project.write({"lib/index.js": "console.log('checkout')"})
    project.write({"node_modules/a": Path("../lib"), "node_modules/@x/b": project.checkout / "lib"})
    project.write({"node_modules/c": alias / "lib"})
    project.write(
        {"node_modules/.bin/tool": f'#!/bin/sh\necho "{project.checkout}/node_modules:{project.checkout}2/x"'}
    )

    provided = await project.open_worktree()

    assert (provided.paths, provided.venv, provided.warnings) == (["node_modules"], None, [])
    resolved = project.in_worktree(f"""{runtime}/node -p '["a", "@x/b", "c"].map(n => require.resolve(n)).join()'""")
    assert resolved.split(",") == [f"{project.root}/lib/index.js"] * 3
    assert project.in_worktree("node_modules/.bin/tool") == f"{project.root}/node_modules:{project.checkout}2/x"


async def test_a_linked_node_modules_becomes_a_private_folder(project):
    shared = project.folder / "shared"
    write(shared, {"a/index.js": "old", "b": shared / "a"})
    (shared / "a").chmod(0o555)
    project.write({"node_modules": shared})

    await project.open_worktree()
    project.in_worktree("echo new > node_modules/b/index.js && touch node_modules/a/more.js")

    assert project.in_worktree("cat node_modules/a/index.js") == "new"
    assert contents(shared / "a") == {shared / "a/index.js": b"old"}


async def test_a_package_linked_from_elsewhere_is_shared_with_a_warning(tmp_path):
    project = Project(tmp_path, worktree="runs/1/worktree")
    project.commit({"package.json": "{}"})
    write(tmp_path, {"sibling/index.js": "sibling"})
    project.write({"node_modules/sibling": Path("../../sibling")})

    [warning] = (await project.open_worktree()).warnings

    assert project.in_worktree("cat node_modules/sibling/index.js") == "sibling"
    assert warning.startswith(f"node_modules/sibling links to {tmp_path}/sibling, outside the checkout.")


async def test_a_write_to_an_included_file_never_reaches_the_user(project):
    write(project.folder, {"secrets": "KEY=made-up"})
    project.write({".env": project.folder / "secrets", ".env.a": Path(".env.b"), ".env.b": "B=1"})
    project.write({"out/run": "#!/bin/sh\n", "out/key": Path("../../secrets")})
    (project.checkout / ".env.b").chmod(0o600)
    before = contents(project.checkout)

    provided = await project.open_worktree()

    assert provided.paths == [".env", ".env.a", ".env.b", "out"]
    assert project.in_worktree("cat .env out/key; stat -c ' %a' .env.b out/run") == "KEY=made-upKEY=made-up 600\n 755"
    assert project.in_worktree("echo changed | tee .env .env.a > out/key; cat .env.b") == "changed"
    assert (project.folder / "secrets").read_text() == "KEY=made-up"
    assert contents(project.checkout) == before


async def test_an_included_link_to_a_folder_that_is_not_included_is_a_warning(project):
    project.write({".git/info/exclude": "build", "build/a": "", "out": Path("build")})

    [warning] = (await project.open_worktree()).warnings

    assert warning == "out links to build, which the worktree lacks. If git ignores it, list it in .worktreeinclude."


async def test_providing_again_keeps_what_is_whole_and_finishes_the_rest(project):
    project.write({".env": "A=1", "node_modules/a/index.js": "a"})
    await project.open_worktree()
    project.in_worktree("echo A=2 > .env; rm node_modules/a/index.js; mv node_modules .piewf-draft")

    provided = await project.open_worktree()

    assert provided.paths == [".env", "node_modules"]
    assert project.in_worktree("cat .env node_modules/a/index.js; git status --short") == "A=2\na"


async def test_nothing_is_written_through_a_link_that_leaves_the_worktree(project):
    await project.open_worktree()
    project.in_worktree("rm -r lib && ln -s ../home lib")
    project.write({"lib/.env": "A=1"})

    provided = await project.open_worktree()

    assert provided.paths == []
    assert provided.warnings[0].startswith("lib/.env was left out of the worktree")
    assert contents(project.folder / "home") == {}


async def test_a_link_does_not_bring_in_what_the_sandbox_hides(project):
    home = project.folder / "home"
    write(home, {"key": "made-up"})
    project.write({".env": home / "key"})

    provided = await project.open_worktree(bwrap=BwrapConfig("bwrap", False, {home: "scratch"}))

    assert provided.paths == []
    assert provided.warnings[0].endswith(f"because the sandbox hides {home}/key.")


async def test_a_failed_copy_names_its_cause_and_leaves_nothing(project):
    project.write({"node_modules": project.folder})

    with pytest.raises(WorkflowError, match=r"(?s)Cannot make .*node_modules.*into itself") as failure:
        await project.open_worktree()

    assert failure.value.code == Code.WORKTREE_FAILED
    assert sorted(path.name for path in project.root.iterdir()) == [".git", ".gitignore", ".worktreeinclude", "lib"]
