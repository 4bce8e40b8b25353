"""Folded patches, judged by git itself."""

import random
import subprocess

import pytest

from piewf_protocol.results import FileChange
from piewfd.views.diff.patches import combine_patches, files_in
from piewfd.views.diff.renames import with_renames

NAMES = ["plain", "with space", 'quo"té', "dir/inner"]
LINES = [b"\n", b"same\n", b"caf\xe9\r\n", b"-- a\n", b"++ b\n", b"\\ c\n", b"@@ -1 +1 @@\n", b"diff --git a/x b/x\n"]


def change(path, chance):
    is_file = path.is_file() and not path.is_symlink()
    lines = path.read_bytes().splitlines(keepends=True) if is_file else []
    deed = chance.choice(["delete", "link", "mode", "empty", "binary", "clip", *["edit"] * 10])
    if not is_file or deed in ("delete", "link"):
        path.unlink(missing_ok=True)
    path.parent.mkdir(exist_ok=True)
    if deed == "link":
        path.symlink_to("elsewhere")
    elif deed == "mode" and is_file:
        path.chmod(path.stat().st_mode ^ 0o100)
    elif deed != "delete":
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(0, len(lines))
            lines[at : at + chance.randint(0, 3)] = chance.choices(LINES, k=chance.randint(0, 3))
        text = b"".join(lines).replace(b"\0", b"")
        path.write_bytes({"empty": b"", "binary": b"\0" + text, "clip": text[:-1]}.get(deed, text))


@pytest.fixture
def git(tmp_path):
    def git(*arguments, given=None):
        env = {"HOME": str(tmp_path), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        done = subprocess.run(["git", *arguments], cwd=tmp_path, env=env, input=given, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    git("init")
    return git


def tree_of(git):
    git("add", "--all")
    return git("write-tree").strip()


@pytest.mark.parametrize("seed", range(20))
def test_a_folded_series_leads_where_the_series_does(git, tmp_path, seed):
    chance = random.Random(seed)
    for name in NAMES[:3]:
        (tmp_path / name).write_bytes(b"".join(chance.choice([b"%d\n" % each, *LINES[:2]]) for each in range(60)))
    trees, patches = [tree_of(git)], []
    for _ in range(6):
        for name in chance.sample(NAMES, 3):
            change(tmp_path / name, chance)
        trees.append(tree_of(git))
        patches.append(git("diff-tree", "-r", "--patch", "--binary", "--full-index", *trees[-2:]))

    for start, end in [(0, 3), (0, 6), (2, 6)]:
        git("read-tree", "--reset", "-u", trees[start])
        git("apply", "--allow-empty", given=with_renames(combine_patches(patches[start:end])))
        assert tree_of(git) == trees[end]


def test_renames_are_found_as_git_finds_them_and_still_apply(git, tmp_path):
    def text(name):
        return b"".join(b"%s %d\n" % (name.encode(), each) for each in range(20)) + b"".join(LINES)

    before = {name: text(name) for name in ("same", "with space", 'quo"té', "clipped", "mode", "rewritten", "twin")}
    before |= {"binary": b"\0\1", "folder": text("folder"), "twin 2": text("twin")}
    after = {
        "dir/same": text("same"),
        "other space": text("with space").replace(b"space 7", b"edited"),
        "plain": text('quo"té') + b"more\n",
        "clippéd": text("clipped")[:-1],
        "script": text("mode") + b"exit\n",
        "unrelated": text("something else"),
        "one twin": text("twin"),
        "moved binary": b"\0\1",
        "folder/inner": text("folder"),
    }
    trees = []
    for files in (before, after):
        git("rm", "-rq", "--force", "--ignore-unmatch", ".")
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)
            (tmp_path / name).chmod(0o755 if name == "script" else 0o644)
        trees.append(tree_of(git))
    difference = ("diff-tree", "-r", "--patch", "--binary", "--full-index", *trees)

    found, gits = with_renames(git(*difference)), git(*difference, "--find-renames")

    assert set(files_in(found)) == set(files_in(gits))
    assert FileChange("other space", 1, 1, old_path="with space") in files_in(found)
    assert len([each for each in files_in(found) if each.old_path]) == 8
    git("read-tree", "--reset", "-u", trees[0])
    git("apply", given=found)
    assert tree_of(git) == trees[1]
