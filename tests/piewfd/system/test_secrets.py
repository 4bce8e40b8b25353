import pytest

from piewfd.system.secrets import Redactor


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("HOME=/home/someone\nGH_TOKEN=abcdefgh\n", "HOME=/home/someone\nGH_TOKEN=$GH_TOKEN\n"),
        ('+export DB_PASSWORD="abc$(d)efgh"', '+export DB_PASSWORD="$DB_PASSWORD"'),
        (r'{"stdout": "A=1\nAPI_KEY=\"abcdefgh\"\n"}', r'{"stdout": "A=1\nAPI_KEY=\"$API_KEY\"\n"}'),
        ("API_KEY=abcdefgh curl example.com", "API_KEY=$API_KEY curl example.com"),
    ],
)
def test_an_assignment_shows_a_secret_that_no_environment_has(text, shown):
    assert Redactor([]).redact_text(text) == shown


@pytest.mark.parametrize(
    "text", ["MAX_TOKENS=4096", 'API_KEY="${OTHER_VARIABLE}"', "TOKEN=$(cat-the-token)", "In /home/someone", "So…"]
)
def test_other_text_is_left_alone(text):
    assert Redactor([{"XAUTHORITY": "/home/someone/.Xauthority"}]).redact_text(text) == text


def test_a_password_in_a_url_is_hidden_and_a_port_is_not():
    text = "postgres://app:hunter2@db:5432/main and http://localhost:8080/a@b"

    assert Redactor([]).redact_text(text) == "postgres://app:$PASSWORD@db:5432/main and http://localhost:8080/a@b"
