import subprocess

import pytest

from piewf_protocol.errors import WorkflowError
from piewfd.operations.shell.invocation import by_reference

VALUE = """a  'b" (c $(echo d) * \\n"""


@pytest.mark.parametrize(
    "script",
    [
        r"printf %s \<@\>",
        'printf %s "<@>"',
        "printf %s '<@>'",
        r"printf %s $'\x3c@\x3e'",
        "# it's a comment\nprintf %s '<@>'",
        ''': "it's" \\'; printf %s "<@>"''',
        '''printf %s "$(printf %s '<@>')"''',
        ": <<'A'\nit's\nA\ncat <<-B\n\t<@>\n\tB",
        ": <<A\nit's\nA\ncat <<< '<@>'",
    ],
)
def test_a_value_reaches_bash_whole_however_it_is_quoted_and_is_not_in_the_source(script):
    source, env = by_reference(script.replace("@", "{{ env.KEY }}"), {"KEY": VALUE})

    done = subprocess.run(["bash", "--norc", "-c", source], env=env, capture_output=True, text=True)

    assert (done.stdout.removesuffix("\n"), done.stderr) == (f"<{VALUE}>", "")
    assert VALUE not in source


def test_a_here_document_that_expands_nothing_is_refused():
    with pytest.raises(WorkflowError, match="Take the quotes off"):
        by_reference("cat <<'END'\n{{ env.KEY }}\nEND", {"KEY": VALUE})
