"""A bundle is made in one home, and set up and run in another that lacks its extension."""

import json
import shutil

import pytest

from piewf_protocol.methods import List
from piewf_protocol.versions import PI_VERSION
from tests.support.extensions import function, register
from tests.support.world import PIEWFCTL, REPOSITORY, scratch_world

ESBUILD = REPOSITORY / ".ci" / "node_modules" / ".bin" / "esbuild"


@pytest.fixture
def maker(world):
    """Has the extension `announce`, whose CommonJS package needs both another package and a module of Node's."""
    assert ESBUILD.exists(), "esbuild is not installed: run `make .ci/node_modules`."
    folder = world.agent_folder / "extensions" / "announce"
    shutil.copytree(REPOSITORY / "tests/e2e/extensions/announce", folder)
    shout = "module.exports = (text) => require('util').format('%s%s', text.toUpperCase(), require('bang'))"
    for name, code in ("shout", shout), ("bang", "module.exports = '!'"):
        world.write(folder / "node_modules" / name / "index.js", code)
    (world.project / "node_modules/.bin").mkdir(parents=True)
    (world.project / "node_modules/.bin/esbuild").symlink_to(ESBUILD)
    world.settings({"modelAliases": {"loud": "plain:off", "plain": "scripted/echo:off", "private": "a/b:low"}})
    world.write("motto.txt", "Hear ye")
    world.env["PATH"] += f":{PIEWFCTL.parent}"
    return world


def edit(world, old, new):
    file = world.agent_folder / "extensions/announce/index.ts"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_bundle_is_set_up_run_and_retried_in_a_home_without_its_extension(maker, runtime):
    maker.write("bells/SKILL.md", "---\nname: bells\ndescription: Rings bells.\n---\nRing.")
    stamp = maker.install("stamp.ts", maker.project / "more")
    stamp.write_text(f'import "@town/ink";\n{stamp.read_text()}')
    maker.write("ink/package.json", {"name": "@town/ink"})
    maker.write("ink/index.js", "")
    carried = "--resource", "motto.txt", "--skill", "bells/SKILL.md", "--extension", stamp, "--dependency", "ink"
    maker.output("bundle", "announceNews", *carried, "--command", "git", "--environment", "TOWN", "--tool", "stamp")
    made = maker.root / "home/.local/share/pi-extensible-workflows/bundles/announce-news"
    manifest = json.loads((made / "manifest.json").read_text())

    assert (manifest["version"], manifest["source"]) == (2, {"module": "index.ts", "export": "default"})
    assert (manifest["dependencies"], manifest["requirements"]["roles"]) == (["shout"], ["crier"])
    assert manifest["aliasTargets"] == {"loud": "plain:off", "plain": "scripted/echo:off"}
    assert manifest["bundler"]["esbuild"] == maker.output("--version", program=ESBUILD)
    assert not [file for file in made.rglob("*") if file.is_file() and maker.root.name in file.read_text()]

    with scratch_world(runtime) as user:
        user.env["PATH"] += f":{PIEWFCTL.parent}"
        folder = shutil.move(made, user.root / "my bundle [1]")
        shutil.rmtree(maker.agent_folder / "extensions")
        command = user.root / "cry"
        command.symlink_to(folder / "announce-news")

        assert user.output("--help", program=command).startswith("usage: announce-news NEWS [options]")
        assert "has not been set up" in user.ctl("rain", program=command).stderr
        assert "The variable TOWN is not set." in user.ctl("setup", program=command).stderr
        user.env["TOWN"] = "Ely"
        user.output("setup", program=command)
        assert json.loads((folder / "bundle-state.json").read_text())["pi"] == PI_VERSION

        assert "The check failed." in user.ctl("rain", "--check", "test -e ready", program=command).stderr
        [request], [run] = user.model.requests, user.call(List())
        assert "Ring the bell first." in request.system and "Rings bells." in request.system
        user.write("ready", "")
        user.stop_daemon()
        retried = json.loads(
            user.output("retry", run.run_id, "--rerun", user.events(run.run_id, "operation.requested")[-1]["path"])
        )
        assert retried == {"said": "echo:RAIN!", "motto": "Hear ye", "pi": PI_VERSION}
        assert len(user.model.requests) == 1 and "announceNews" not in user.output("catalog")


def test_a_bundle_runs_beside_its_own_extension_and_is_replaced_only_when_forced(maker):
    carried = "--resource", "motto.txt", "--extension", maker.install("stamp.ts")
    maker.output("export", "announceNews", "--bundle", *carried, "--name", "cry", "--output", "out")
    command = maker.project / "out" / "cry"
    maker.output("setup", program=command)
    edit(maker, "shout(news)", "news")
    done = maker.ctl("--", "setup", program=command)
    assert json.loads(done.stdout)["said"] == "echo:SETUP!" and "warning" not in done.stderr

    again = "bundle", "announceNews", "--resource", "motto.txt", "--name", "cry", "--output"
    assert "Add --force" in maker.ctl(*again, "out").stderr
    assert "is not a bundle" in maker.ctl(*again, ".", "--force").stderr and (maker.project / "README.md").exists()
    maker.output(*again, "out", "--force")
    maker.output("setup", program=command)
    assert json.loads(maker.output("calm", program=command))["said"] == "echo:calm"


def test_a_bundle_is_made_and_run_in_a_path_that_a_url_would_escape(maker):
    register(maker, "one.ts", function("one"))
    place = maker.project / "My Tools" / "café (100%)"
    maker.output("bundle", "one", "--output", place)
    maker.output("setup", program=place / "one")

    assert maker.output(program=place / "one") == "1"


def test_a_file_that_the_extension_reads_and_the_bundle_lacks_is_warned_of(maker):
    folder = maker.agent_folder / "extensions/announce"
    files = [maker.write(folder / name, "Words.") for name in ("prompt.md", "notes.txt", "resources/motto.txt")]
    edit(maker, "const said =", 'readFileSync(new URL("./prompt.md", import.meta.url));\nconst said =')
    edit(maker, "const said =", "readFileSync(`${__dirname}/notes.txt`);\nconst said =")

    done = maker.ctl("bundle", "announceNews", "--resource", files[2], "--output", "out")

    assert done.returncode == 0 and "--resource" in done.stderr
    assert [line.partition(",")[0] for line in done.stderr.splitlines()] == [
        f"Warning: index.ts seems to read {file}" for file in files[:2]
    ]


def test_setup_lists_all_that_the_machine_lacks(maker, runtime):
    needs = "--command", "no-such-program", "--tool", "telescope", "--alias", "absent"
    maker.output("bundle", "announceNews", *needs, "--output", "out")
    command = maker.project / "out" / "announce-news"
    done = maker.ctl("setup", program=command)

    assert done.returncode == 1 and done.stderr.startswith("CONFIG_ERROR: This machine lacks what announce-news")
    assert all(name in done.stderr for name in needs[1::2]) and not (maker.project / "out/bundle-state.json").exists()
    for name in "node", "npm":
        (maker.project / name).symlink_to(runtime / name)
    no_pi = {**maker.env, "PATH": f"{maker.project}:{PIEWFCTL.parent}:/usr/bin:/bin", "npm_config_offline": "true"}
    assert "Could not install Pi" in maker.ctl("setup", "--yes", program=command, env=no_pi).stderr
    assert "setup --yes" in maker.ctl("setup", program=command, env=no_pi).stderr
    assert "needs piewfd" in maker.ctl("setup", program=command, env={**maker.env, "PATH": "/usr/bin:/bin"}).stderr


def test_what_cannot_be_bundled_is_named_and_nothing_is_written(maker):
    def refused(*arguments):
        done = maker.ctl("bundle", *arguments, "--output", "made/out")
        assert done.returncode == 1 and not list(maker.project.glob("made/*")), done.stderr
        return done.stderr

    maker.write("data/deep/.env", "KEY=secret")
    assert "data/deep/.env may hold a credential" in refused("announceNews", "--resource", "data")
    assert "does not exist" in refused("announceNews", "--skill", "nothing")
    assert "There is no role ghost" in refused("announceNews", "--role", "ghost")
    assert "does not load" in refused("announceNews", "--extension", maker.write("bad.ts", "import 'absent'"))
    assert "needs no bundle" in refused("reviewLoop")
    edit(maker, '["shout"]', "[]")
    assert "imports shout. Name each package" in refused("announceNews")
    edit(maker, "const said =", "await import(news); const said =")
    assert "await import(news)" in (said := refused("announceNews")) and "child_process" not in said
    (maker.project / "node_modules/.bin/esbuild").unlink()
    assert "needs esbuild" in refused("announceNews")
