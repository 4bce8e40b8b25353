"""`diff`: what a run changed, from git or from the log."""

import os
import pty
import shutil
from contextlib import suppress

from tests.support.graphs import command, dot
from tests.support.queries import patch, stat, tree_after

FIRST = r"printf 'caf\xe9\n' > latin; printf '\0\1' > 'a bin'; echo one >> README.md; echo x > passing; echo y >> old"
SECOND = r"printf '\0\2' >> 'a bin'; echo two >> README.md; rm passing old; printf '\e]0;hi\a' > $'bell\e[2J'"
GRAPH = dot(command("first", FIRST) + command("second", SECOND) + "start -> first -> second -> exit")


def test_the_diff_applies_leaves_out_the_users_own_work_and_outlasts_the_repository(world):
    world.write("old", "not committed\n")
    world.git("config", "diff.noprefix", "true")
    run = world.ended(GRAPH)
    wanted = world.git("rev-parse", f"piewf/{run[:8]}/run^{{tree}}")
    copies = [shutil.copytree(world.project, world.root / name) for name in ("one", "two")]
    counts = ["README.md +2 -0", "a bin binary", "bell\ufffd[2J +1 -0", "latin +1 -0", "old +0 -1"]

    assert tree_after(world, copies[0], patch(world, run)) == wanted
    assert stat(world, run) == [*counts, "5 files changed, +4 -1"]

    shutil.rmtree(world.project / ".git")
    assert tree_after(world, copies[1], patch(world, run)) == wanted
    assert stat(world, run)[:-1] == counts


def test_no_escape_code_of_a_file_reaches_a_terminal(world):
    run, (screen, device), shown = world.ended(GRAPH), pty.openpty(), b""

    world.ctl("diff", run, stdout=device, env={**world.env, "NO_COLOR": "1"})
    os.close(device)
    with suppress(OSError):
        while chunk := os.read(screen, 65536):
            shown += chunk

    assert "+\ufffd]0;hi\ufffd" in shown.decode()
    assert (b"\x1b" in shown, b"The file is binary." in shown) == (False, True)
