from piewf_protocol.scope import Frame
from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities
from piewfd.engine.replay.recording import title


def call(subject="Fix it", scope=(), **options):
    return Call(1, scope, "agent", subject, options)


def path(call):
    return Identities().of(call).path


def test_stored_identities_keep_their_spelling():
    scope = (Frame("parallel", "review"), Frame("branch", "a/b"), Frame("worktree", "fix"))
    identities = Identities()

    assert [identities.of(call(scope=scope, model="fast")).path for _ in range(2)] == [
        "review/a%2Fb/@fix/agent:b120c3b3a2",
        "review/a%2Fb/@fix/agent:b120c3b3a2:2",
    ]
    assert path(call("é", [Frame("branch", "é ü")], n=[0.1, 1e21, 1e-7, 3])) == "é%20ü/agent:168feca238"


def test_only_what_is_asked_for_counts():
    plain = path(call(model="m", tools=["read"]))

    assert plain == path(call(tools=["read"], model="m", label="x", phase="p", timeoutMs=9, retries=2))
    assert plain != path(call(model="n", tools=["read"]))
    assert plain != path(call("Fix that", model="m", tools=["read"]))


def test_a_title_is_one_short_printable_line():
    assert title("\n  Fix \x1b[1mit\nnow") == "Fix it"
    assert title("x" * 100) == "x" * 59 + "…"


def test_a_number_counts_as_it_does_in_a_script_however_it_is_written():
    assert path(call(maximum=10**20)) == path(call(maximum=1e20)) != path(call(maximum=1e19))
    assert path(call(n=[2**64 - 1, -(2**63), 3.0])) == "agent:eeb9d7b028"
