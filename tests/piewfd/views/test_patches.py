"""Folded patches, judged by git itself."""

import random
import subprocess

import pytest

from piewfd.views.diff.patches import combine_patches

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


@pytest.mark.parametrize("seed", range(20))
def test_a_folded_series_leads_where_the_series_does(tmp_path, seed):
    def git(*arguments, given=None):
        env = {"HOME": str(tmp_path), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        done = subprocess.run(["git", *arguments], cwd=tmp_path, env=env, input=given, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def tree():
        git("add", "--all")
        return git("write-tree").strip()

    chance = random.Random(seed)
    git("init")
    for name in NAMES[:3]:
        (tmp_path / name).write_bytes(b"".join(chance.choice([b"%d\n" % each, *LINES[:2]]) for each in range(60)))
    trees, patches = [tree()], []
    for _ in range(6):
        for name in chance.sample(NAMES, 3):
            change(tmp_path / name, chance)
        trees.append(tree())
        patches.append(git("diff-tree", "-r", "--patch", "--binary", "--full-index", *trees[-2:]))

    for start, end in [(0, 3), (0, 6), (2, 6)]:
        git("read-tree", "--reset", "-u", trees[start])
        git("apply", "--allow-empty", given=combine_patches(patches[start:end]))
        assert tree() == trees[end]
