"""Who wrote a file, in the cases that a whole run cannot be made to hit."""

import pytest

from piewfd.operations.worktree.authorship import Authorship


@pytest.fixture
def authorship():
    return Authorship()


def snapshot(authorship):
    authorship.after_snapshot("commit", authorship.before_snapshot())


def test_a_write_that_failed_has_no_claim_on_its_file(authorship):
    authorship.begin("agent", "call", "file")
    authorship.end("agent", "call", failed=True)
    authorship.begin("command")
    snapshot(authorship)

    assert authorship.attribute(["file"], [{"file"}]) == {(("command",),): ["file"]}


def test_a_bash_call_that_failed_may_still_have_written(authorship):
    authorship.begin("agent", "call")
    authorship.end("agent", "call", failed=True)
    snapshot(authorship)

    assert authorship.attribute(["file"], [{"file"}]) == {(("agent",),): ["file"]}


def test_two_writes_with_one_call_id_both_keep_their_files(authorship):
    authorship.begin("command")
    for file in ("one", "two"):
        authorship.begin("agent", "call", file)
        authorship.end("agent", "call")
    snapshot(authorship)

    files = ["one", "two", "other"]
    assert authorship.attribute(files, [files]) == {(("agent",),): ["one", "two"], (("command",),): ["other"]}


def test_a_command_that_ends_during_a_snapshot_is_a_suspect_until_the_next(authorship):
    authorship.begin("early")
    began = authorship.before_snapshot()
    authorship.end("early")
    authorship.after_snapshot("commit", began)
    authorship.begin("late")
    snapshot(authorship)
    snapshot(authorship)

    assert authorship.attribute("abc", ["a", "b", "c"]) == {
        (("early",),): ["a"],
        (("early", "late"),): ["b"],
        (("late",),): ["c"],
    }


def test_a_write_inside_a_submodule_is_a_change_of_its_folder(authorship):
    authorship.begin("command")
    authorship.begin("agent", "call", "vendor/lib/file")
    snapshot(authorship)

    assert authorship.attribute(["vendor/lib"], [{"vendor/lib"}]) == {(("agent",),): ["vendor/lib"]}


def test_a_file_that_changes_when_only_a_link_was_written_belongs_to_that_writer(authorship):
    authorship.begin("agent", "call", "link")
    snapshot(authorship)

    assert authorship.attribute(["target"], [{"target"}]) == {(("agent",),): ["target"]}
