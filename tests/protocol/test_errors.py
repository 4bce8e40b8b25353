from piewf_protocol.errors import Code
from tests.support.world import REPOSITORY


def test_the_manual_explains_every_code():
    table = (REPOSITORY / "docs" / "cli.md").read_text().partition("## Error codes")[2]

    assert [code for code in Code if f"`{code}`" not in table] == []
