"""`agent()`, through the daemon and the real Pi."""

import json
from pathlib import Path

import pytest

from piewf_protocol.methods import Stop
from tests.support.world import refusal


def offered(world, options):
    world.model.reset()
    world.value(f"await agent('hi', {options})")
    return sorted(set(world.model.requests[0].tools) - {"workflow_result"})


def test_an_agents_usage_prompt_and_transcript_are_recorded(world):
    run = world.launch(
        """return agent('Look.\\n@usage 1000 50\\n@tool read {"path": "README.md"}', {label: 'Reader'})"""
    )

    assert world.result(run) == "A project.\n"
    status = world.status(run)
    [agent] = status.agents
    assert (agent.id, agent.label, agent.model, agent.state) == (f"{run}:1", "Reader", "scripted/echo:off", "completed")
    assert (status.usage.tokens, status.usage.cost_usd, status.usage.agent_launches) == (2100, 0.0022, 1)
    assert "Look." in Path(agent.transcript).read_text()
    [entry] = json.loads((world.directory(run) / "system-prompts.json").read_text())["entries"]
    assert entry["prompt"] == world.model.requests[0].system


def test_a_result_that_breaks_the_schema_goes_back_to_the_model(world):
    value = world.value("""
        const outputSchema = { type: "array", items: { $ref: "#/$defs/even" }, $defs: { even: { multipleOf: 2 } } };
        return agent('@result {"result": [2, 3]}\\n@result {"result": [2, 4]}', { outputSchema });""")

    assert value == [2, 4]
    assert len(world.model.requests) == 2


def test_a_retry_is_a_new_session_that_is_told_the_error(world):
    run = world.launch("return agent('Try.\\n@fail 400 1', {retries: 1})")

    assert world.result(run) == "echo:Try."
    task, note = world.model.requests[1].texts("user")
    assert task == "Try.\n@fail 400 1" and "scripted failure 400" in note
    assert world.status(run).usage.agent_launches == 2


def test_a_timeout_covers_one_attempt(world):
    run = world.launch("await agent('@hold forever', {timeoutMs: 300, retries: 1})")

    assert world.wait(run).error.code == "AGENT_TIMEOUT"
    assert world.status(run).agents[0].attempt == 2


def test_a_stopped_agents_spending_is_kept(world):
    run = world.launch("""await agent('@tool read {"path": "README.md"}\\n@hold forever')""")
    world.asked(2)
    world.call(Stop(run_id=run))

    status = world.status(run)
    assert (status.agents[0].state, status.usage.tokens) == ("cancelled", 110)


def test_a_bad_literal_costs_nothing_wherever_it_is(world):
    for options, code in [
        ("{model: 'scripted/nothing:low'}", "UNKNOWN_MODEL"),
        ("{model: 'scripted/echo'}", "INVALID_METADATA"),
        ("{tools: ['teleport'], label: args}", "UNKNOWN_TOOL"),
        ("{tools: [args, 'teleport']}", "UNKNOWN_TOOL"),
        ("{outputSchema: {required: ['x']}}", "INVALID_SCHEMA"),
        ("{thinking: 'high'}", "INVALID_METADATA"),
        ("{excludeTools: ['b*']}", "INVALID_METADATA"),
        ("{contextFiles: ['nearby']}", "INVALID_METADATA"),
    ]:
        failure = refusal(world.launch, f"await agent('first');\nawait agent('second', {options})")
        assert (failure.code, failure.line) == (code, 2)

    assert not world.model.requests


def test_tool_selectors_layer_on_the_settings(world):
    world.settings({"tools": ["!write"]})

    assert offered(world, "{}") == ["bash", "edit", "read"]
    assert offered(world, "{tools: ['*', '!e*']}") == ["bash", "read", "write"]
    assert offered(world, "{tools: ['!*', 'ls', 'gr*']}") == ["ls"]
    assert offered(world, "{tools: ['grep'], excludeTools: ['bash', 'grep']}") == ["edit", "read"]


def test_skills_and_context_files_can_be_selected(world):
    for name in ("baking", "brewing"):
        world.write(world.agent_folder / "skills" / name / "SKILL.md", f"---\nname: {name}\ndescription: d\n---\nx")
    world.write("AGENTS.md", "House rules.")
    world.value("await agent('a'); await agent('b', {skills: ['!bre*'], contextFiles: []})")

    everything, narrowed = (request.system for request in world.model.requests)
    assert all(word in everything for word in ("baking", "brewing", "House rules."))
    assert "baking" in narrowed and "brewing" not in narrowed and "House rules." not in narrowed


@pytest.mark.cold
def test_an_extension_that_a_selector_turns_off_never_runs(world):
    world.install("stamp.ts")
    world.settings({"extensions": ["!../extensions/stamp.ts"]})
    assert "stamp" not in offered(world, "{}")
    assert not (world.root / "home" / "stamp.ran").exists()

    assert "stamp" in offered(world, "{extensions: ['**/stamp.ts']}")


@pytest.mark.cold
def test_a_projects_extensions_and_settings_apply_only_if_it_is_trusted(world):
    world.install("stamp.ts", world.project / ".pi")
    world.project_settings({"tools": ["!bash"]})
    script = world.write("flow.js", "await agent('hi')")

    assert "is ignored, since Pi does not trust the project" in world.ctl("run", script).stderr
    world.output("run", script, "--no-approve")
    assert not (world.root / "home" / "stamp.ran").exists()
    world.output("run", script, "--approve")
    assert [("stamp" in each.tools, "bash" in each.tools) for each in world.model.requests] == [
        (False, True),
        (False, True),
        (True, False),
    ]


def test_a_model_that_an_extension_provides_works(world):
    world.install("provider.ts")
    world.env["HOUSE_URL"] = world.model.url

    assert world.value("return agent('hi', {model: 'house/special:off', extensions: ['!*']})") == "echo:hi"
    assert world.model.requests[0].model == "special"


def test_aliases_and_the_launchers_default_choose_the_model_and_an_edit_needs_no_restart(world):
    def chosen(options, **context):
        run = world.launch(f"await agent('hi', {options})", context=world.context(**context))
        world.result(run)
        return world.status(run).agents[0].model

    world.settings({"modelAliases": {"smart": "scripted/other:high", "cheap": "smart:low"}})
    assert chosen("{model: 'cheap'}") == "scripted/other:low"
    assert world.model.requests[-1].body["reasoning_effort"] == "low"
    world.settings({"modelAliases": {"cheap": "scripted/echo:minimal"}})
    assert chosen("{model: 'cheap'}") == "scripted/echo:minimal"
    assert chosen("{}", model="scripted/other:medium") == "scripted/other:medium"


@pytest.mark.cold
def test_a_missing_pi_an_old_pi_and_a_pi_with_no_model_each_say_what_to_do(world):
    (world.agent_folder / "models.json").unlink()
    failure = refusal(world.launch, "await agent('hi')")
    assert failure.code == "UNKNOWN_MODEL" and "/login" in failure.message

    world.env["PATH"] = "/usr/bin:/bin"
    failure = refusal(world.launch, "await agent('hi')")
    assert failure.code == "PI_UNAVAILABLE" and "piewfctl runtime install" in failure.message

    old = world.write("old-pi", "#!/bin/sh\necho 0.84.1\n")
    old.chmod(0o755)
    world.env["PIEWF_PI"] = str(old)
    failure = refusal(world.launch, "await agent('hi')")
    assert failure.code == "PI_UNAVAILABLE" and "0.84.1" in failure.message


def test_a_secret_that_an_extension_quotes_is_not_logged(world):
    world.install("leaky.ts")
    world.env["MY_API_KEY"] = "a-very-secret-value"
    run = world.ended("await agent('hi')")

    assert any("bad key $MY_API_KEY" in warning for warning in world.status(run).warnings)
    assert "a-very-secret-value" not in (world.directory(run) / "events.jsonl").read_text()


def test_a_refusal_carries_the_warning_that_explains_it(world):
    world.write(world.agent_folder / "models.json", "{,")

    assert "models.json" in refusal(world.launch, "await agent('hi')").message.partition("\nNote: ")[2]
