"""What a project offers, and that an agent gets exactly what it is given."""

import json
import shutil
from pathlib import Path

import anyio
import pytest

from piewf_protocol.agents import Opened, Skill, SystemPrompt

BUILTINS = ["builtin:codemode", "builtin:tool-search", "builtin:mcp"]


async def system_prompt(lab, **changes):
    return (await lab.ask("Go.", **changes)).all(SystemPrompt)[0].text


def add_skill(lab, name):
    path = lab.agent_folder / "skills" / name / "SKILL.md"
    return Skill(name, str(lab.write(path, f"---\nname: {name}\ndescription: All about {name}\n---\n")))


async def test_a_plain_pi_offers_its_defaults(lab):
    assert lab.project.extensions == BUILTINS
    assert lab.snapshot.models == ["scripted/echo", "scripted/other"]
    assert lab.snapshot.default_model == "scripted/echo:off"
    assert lab.snapshot.tools == ["read", "bash", "edit", "write"]
    assert {"grep", "find", "ls"} <= set(lab.snapshot.optional_tools)
    assert lab.snapshot.problems == []


async def test_discovery_follows_pis_settings_and_runs_nothing(lab):
    greeter = lab.install("greeter.ts", lab.home / "elsewhere")
    (lab.agent_folder / "extensions").mkdir()
    (lab.agent_folder / "extensions" / "link.ts").symlink_to(greeter)
    engine = lab.home / "engine"
    lab.install("broken.ts", engine / "dist")
    lab.write(engine / "package.json", {"name": "pi-extensible-workflows", "pi": {"extensions": ["dist/broken.ts"]}})
    lab.set(packages=[str(engine)], extensions=["-builtin:mcp"])

    assert (await lab.discover()).extensions == [greeter, "builtin:codemode", "builtin:tool-search"]
    assert not (lab.cwd / "greeter.log").exists()


@pytest.mark.parametrize(
    ("given", "saved", "default", "trusted"),
    [
        (None, None, "ask", False),
        (None, None, "always", True),
        (None, True, "never", True),
        (None, False, "always", False),
        (True, False, "never", True),
        (False, True, "always", False),
    ],
)
async def test_a_projects_own_resources_need_trust(lab, given, saved, default, trusted):
    lab.install("greeter.ts", lab.cwd / ".pi" / "extensions")
    lab.write(lab.cwd / ".pi" / "APPEND_SYSTEM.md", "Project rules.")
    lab.write(lab.agent_folder / "trust.json", {} if saved is None else {str(lab.cwd): saved})
    lab.set(defaultProjectTrust=default)

    await lab.load_registry(given)

    assert lab.project.trusted is trusted
    assert ("Project rules." in await system_prompt(lab)) is trusted
    assert (lab.cwd / "greeter.log").exists() is trusted


async def test_a_project_with_nothing_for_pi_to_ask_about_is_trusted_unless_none_ever_is(lab):
    assert (await lab.discover()).trusted

    lab.set(defaultProjectTrust="never")
    assert not (await lab.discover()).trusted


async def test_an_extension_runs_only_for_agents_that_list_it(lab):
    lab.install("greeter.ts")
    await lab.load_registry()
    log = lab.write(lab.cwd / "greeter.log", "")

    assert "not found" in (await lab.ask("@tool greet {}", extensions=[])).value
    assert log.read_text() == ""
    assert [(await lab.ask("@tool greet {}")).value for _ in range(2)] == ["hello", "hello"]
    assert log.read_text() == "loaded\nshut down\n" * 2


async def test_a_task_that_looks_like_a_command_reaches_the_model(lab):
    lab.install("greeter.ts")
    await lab.load_registry()

    assert (await lab.ask("/greet everyone")).value == "echo:/greet everyone"


async def test_an_agent_is_offered_exactly_its_tools(lab):
    await lab.ask("Look.", tools=["read", "grep"])
    await lab.ask("Think.", tools=[])

    assert [request.tools for request in lab.model.requests] == [
        ["read", "grep", "workflow_result"],
        ["workflow_result"],
    ]


async def test_an_extensions_tools_are_offered_but_for_workflow_tools(lab):
    lab.install("toolbox.ts")
    snapshot = await lab.load_registry()
    assert set(snapshot.tools) == {"read", "bash", "edit", "write", "late", "scripted_only"}

    outcome = await lab.ask("@tool bash {}", tools=[*snapshot.tools, "workflow", "subagents_run"])

    assert outcome.value == "toolbox bash"
    assert set(lab.model.requests[0].tools) == {"read", "bash", "edit", "write", "late", "workflow_result"}


async def test_codemode_reaches_other_tools_but_not_the_result(lab):
    lab.install("toolbox.ts")
    await lab.load_registry()
    code = "return [await tools.scripted_only({}), 'workflow_result' in tools].join()"

    outcome = await lab.ask(f"@tool codemode {json.dumps({'code': code})}", tools=["codemode", "scripted_only"])

    assert "toolbox scripted_only,false" in outcome.value


async def test_mcp_tools_are_offered_as_the_user_exposes_them(lab):
    server = {"command": "node", "args": [lab.install("mcp-server.mjs", lab.home)]}
    servers = {"shown": server | {"exposure": "direct"}, "scripted": server}
    lab.write(lab.agent_folder / "mcp.json", {"mcpServers": servers})
    await lab.load_registry()
    code = "return await tools.mcp__scripted__next({})"

    outcome = await lab.ask(f"@tool mcp__shown__next {{}}\n@tool codemode {json.dumps({'code': code})}")

    assert lab.model.requests[1].texts("tool") == ["high at noon"]
    assert "high at noon" in outcome.value
    assert "mcp__scripted__next" not in lab.model.requests[0].tools
    deselected = await lab.ask(f"@tool codemode {json.dumps({'code': code})}", tools=["codemode"])
    assert "high at noon" not in deselected.value


async def test_an_mcp_server_that_does_not_start_is_a_problem(lab):
    lab.write(lab.agent_folder / "mcp.json", {"mcpServers": {"absent": {"command": "/nowhere/server"}}})

    (problem,) = (await lab.load_registry()).problems

    assert "mcp__absent" in problem.message


async def test_commands_get_the_agents_folder_and_environment_and_the_users_shell(lab):
    shell = lab.home / "my-shell"
    shell.symlink_to(shutil.which("bash"))
    lab.set(shellPath=str(shell), shellCommandPrefix="PREFIX=set")
    await lab.load_registry()
    command = "printf '%s\\n' $0 $PREFIX $PWD $COLOUR ${HOME-none} $PI_MODEL $PATH"

    outcome = await lab.ask(
        f"@tool bash {json.dumps({'command': command})}", cwd=str(lab.sessions), env={"COLOUR": "teal", "PATH": "/bin"}
    )

    assert outcome.value.split() == [
        *(str(shell), "set", str(lab.sessions), "teal", "none", "echo", f"{lab.agent_folder}/bin:/bin")
    ]


async def test_an_agent_is_told_of_its_own_skills_only(lab):
    knots, tides = add_skill(lab, "knots"), add_skill(lab, "tides")

    assert (await lab.load_registry()).skills == [knots, tides]
    prompt = await system_prompt(lab, skills=[tides])

    assert ("All about knots" in prompt, "All about tides" in prompt) == (False, True)


@pytest.mark.parametrize("scopes", [[], ["global"], ["project"], ["cwd"], ["global", "project", "cwd"]])
async def test_context_files_are_chosen_by_scope(lab, scopes):
    folders = {"global": lab.agent_folder, "project": lab.cwd, "cwd": lab.cwd / "inner"}
    for scope, folder in folders.items():
        lab.write(folder / "AGENTS.md", f"Advice from {scope}.")

    prompt = await system_prompt(lab, cwd=str(folders["cwd"]), context_files=scopes)

    assert [scope for scope in folders if f"Advice from {scope}." in prompt] == scopes


async def test_a_base_prompt_for_agents_replaces_pis(lab):
    lab.write(lab.agent_folder / "pi-extensible-workflows" / "SYSTEM.md", "The user's base.")
    lab.write(lab.cwd / ".pi" / "pi-extensible-workflows" / "SYSTEM.md", "The project's base.")

    await lab.load_registry(trusted=False)
    assert (await system_prompt(lab)).startswith("The user's base.")
    await lab.load_registry(trusted=True)
    assert (await system_prompt(lab)).startswith("The project's base.")


async def test_the_chosen_model_is_used_and_its_thinking_level_reported(lab):
    outcome = await lab.ask("Think.", model="scripted/other", thinking="max")

    assert outcome.all(Opened)[0].thinking == "high"
    assert [(request.model, request.body["reasoning_effort"]) for request in lab.model.requests] == [("other", "high")]


@pytest.mark.parametrize("model", ["scripted/missing", "nowhere/nothing", "openai/gpt-4o"])
async def test_a_model_that_is_out_of_reach_is_never_replaced(lab, model):
    provider, name = model.split("/")
    lab.set(defaultProvider=provider, defaultModel=name)

    snapshot = await lab.load_registry()
    failure = (await lab.ask("Go.", model=model)).failure

    assert snapshot.default_model is None
    assert model in snapshot.problems[0].message
    assert (failure.code, model in failure.message, lab.model.requests) == ("UNKNOWN_MODEL", True, [])


async def test_the_default_model_respects_the_enabled_ones(lab):
    lab.set(enabledModels=["scripted/other:low"])

    assert (await lab.load_registry()).default_model == "scripted/other:low"


async def test_an_extensions_provider_serves_every_agent_of_its_project_and_no_other(lab):
    plain_project = lab.project
    lab.install("provider.ts")
    lab.set(defaultProvider="gateway", defaultModel="team/large")
    assert (await lab.load_registry()).default_model == "gateway/team/large:off"
    outcomes = []

    async def ask_without_it():
        task = '@hold door\n@tool bash {"command": "printf narrow"}'
        outcomes.append(await lab.ask(task, model="gateway/team/large", extensions=[]))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask_without_it)
        await lab.until(lambda: lab.model.requests or outcomes)
        outcomes.append(await lab.ask("wide", model="gateway/team/large"))
        lab.model.release("door")

    assert [outcome.value for outcome in outcomes] == ["echo:wide", "narrow"]
    assert {request.headers["authorization"] for request in lab.model.requests} == {"Bearer gateway-key"}
    stranger = await lab.ask("Go.", model="gateway/team/large", project=plain_project, extensions=[])
    assert stranger.failure.code == "UNKNOWN_MODEL"


async def test_a_survey_sees_edits_to_models_credentials_and_settings(lab):
    models = lab.agent_folder / "models.json"
    lab.write(models, models.read_text().replace('"other"', '"newer"'))
    lab.write(lab.agent_folder / "auth.json", {"openai": {"type": "api_key", "key": "never-sent"}})
    lab.set(defaultModel="newer", defaultThinkingLevel="low", defaultTools=["read", "ls"])

    snapshot = await lab.load_registry()

    assert "openai/gpt-4o" in snapshot.models
    assert (snapshot.default_model, snapshot.tools) == ("scripted/newer:low", ["read", "ls"])
    assert (await lab.ask("Hi.", model="scripted/newer")).value == "echo:Hi."


async def test_a_survey_sees_edits_to_extensions(lab):
    files = [Path(lab.install(name)) for name in ("greeter.ts", "edition.mjs")]
    lab.set(extensions=[str(files[1])])  # Pi does not look for this suffix by itself
    await lab.load_registry()
    for file in files:
        lab.write(file, file.read_text().replace('"hello"', '"ahoy"').replace("first", "second"))

    await lab.load_registry()
    outcome = await lab.ask("@tool greet {}")

    assert (outcome.value, outcome.all(SystemPrompt)[0].text) == ("ahoy", "second edition")


@pytest.mark.parametrize("place", ["pack", "node_modules/pack"])
async def test_a_survey_sees_edits_to_each_kind_of_file_that_typescript_imports(lab, place):
    folder = lab.agent_folder / place
    entry = lab.install("importer.ts", folder)
    lab.set(extensions=[entry])
    lab.write(folder / "outer.mjs", 'export { default } from "./inner.mjs";')
    lab.write(folder / "outer.cjs", 'module.exports = require("./inner.json");')
    forms = {
        "words.json": '["{}"]',
        "inner.json": '["{}"]',
        "lib.mjs": 'export default ["{}"];',
        "inner.mjs": 'export default ["{}"];',
        "lib.cjs": 'module.exports = ["{}"];',
        "lib.js": 'module.exports = ["{}"];',
    }
    for name, form in forms.items():
        lab.write(folder / name, form.format("old"))
    await lab.load_registry()

    for edited, (name, form) in enumerate(forms.items(), 1):
        lab.write(folder / name, form.format("new"))
        await lab.load_registry()
        assert (await system_prompt(lab)).split() == ["new"] * edited + ["old"] * (len(forms) - edited), name


async def test_what_fails_to_load_is_a_line_each(lab):
    lab.install("broken.ts")
    for name in ("settings.json", "models.json"):
        lab.write(lab.agent_folder / name, "{ not json")

    settings, extension, models = map(str, (await lab.load_registry()).problems)

    assert "settings.json" in settings
    assert "broken.ts" in extension and "broken on purpose" in extension
    assert "models.json" in models
    assert (lab.snapshot.models, lab.snapshot.default_model) == ([], None)


async def test_the_users_settings_and_sessions_are_left_alone(lab):
    settings = lab.agent_folder / "settings.json"
    before = settings.read_bytes()

    await lab.ask("Go.", model="scripted/other", thinking="high")

    assert settings.read_bytes() == before
    assert not list(lab.home.rglob("*.jsonl"))
