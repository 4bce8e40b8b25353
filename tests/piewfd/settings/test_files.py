import json

import pytest

from piewf_protocol.errors import WorkflowError
from piewfd.settings import files, selectors


@pytest.fixture
def load(tmp_path):
    env, cwd = {"HOME": str(tmp_path)}, str(tmp_path / "project")

    def load(own=None, project=None, trusted=True):
        for path, content in ((files.global_file(env), own), (files.project_file(cwd), project)):
            if content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(content if isinstance(content, str) else json.dumps(content))
        return files.load(cwd, env, trusted=trusted)

    return load


def test_a_projects_selectors_follow_the_global_ones_and_its_other_settings_replace_them(load):
    own = {"concurrency": 2, "tools": ["!bash"], "modelAliases": {"a": "p/m:low"}, "extensionSettings": {"x": 1}}
    settings = load(own, {"tools": ["!write"], "modelAliases": {}})

    assert (settings.concurrency, settings.tools, settings.model_aliases) == (2, ["!bash", "!write"], {})
    assert settings.extension_settings == {"x": 1}


def test_an_untrusted_projects_file_is_not_even_read(load):
    assert load(project="not json", trusted=False).concurrency == 8


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        ('{"concurrency": 2,}', "CONFIG_ERROR", "line 1 column"),
        pytest.param("{}" + " " * 2**22, "CONFIG_ERROR", "over 4 MB", id="huge"),
        ("", "CONFIG_ERROR", "not JSON"),
        ("[]", "INVALID_SETTINGS", "one JSON object"),
        ({"concurency": 2}, "INVALID_SETTINGS", "did you mean 'concurrency'"),
        ({"concurrency": 0}, "INVALID_SETTINGS", "concurrency"),
        ({"concurrency": "4"}, "INVALID_SETTINGS", "concurrency"),
        ({"tools": "read"}, "INVALID_SETTINGS", "tools"),
        ({"extensions": {"herdr": {}}}, "INVALID_SETTINGS", "extensions"),
        ({"skills": ["!"]}, "INVALID_SETTINGS", "names nothing"),
        ({"skills": ["{1..5000}"]}, "INVALID_SETTINGS", "1,000"),
        ({"backgroundWidget": False}, "INVALID_SETTINGS", "global settings file"),
        ({"disabledAgentResources": {}}, "INVALID_SETTINGS", "selectors"),
        ({"modelAliases": []}, "CONFIG_ERROR", "modelAliases"),
        ({"modelAliases": {"9": "p/m:low"}}, "CONFIG_ERROR", "alias name"),
        ({"modelAliases": {"a": "b", "b": "a:low"}}, "CONFIG_ERROR", "forms a cycle"),
        ({"modelAliases": {"a": "missing"}}, "CONFIG_ERROR", "neither an alias"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(load, tmp_path, content, code, cause):
    with pytest.raises(WorkflowError) as caught:
        load(project=content)

    assert caught.value.code == code
    assert caught.value.failure.message.startswith(f"{tmp_path}/project/.pi/") and cause in str(caught.value)


def test_extension_selectors_become_real_absolute_paths(load, tmp_path):
    (tmp_path / "real [1]").mkdir()
    (tmp_path / "link").symlink_to("real [1]")
    candidates = [f"{tmp_path}/real [1]/{name}.ts" for name in "abc"] + ["builtin:mcp"]

    def selected(*written):
        return selectors.select(candidates, load({"extensions": ["!*", *written]}).extensions)

    assert selected("~/link/a.ts") == selected((tmp_path / "link/a.ts").as_uri()) == candidates[:1]
    assert selected("../../../link/{b,c}.ts") == candidates[1:3]
    assert selected("**/c.ts", "builtin:*") == candidates[2:]
    assert selectors.select(candidates, ["!*", selectors.from_call("link/a.ts", str(tmp_path))]) == candidates[:1]
