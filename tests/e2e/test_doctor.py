"""`doctor`, on a sound machine and on one with each thing broken."""

import json
import signal
from pathlib import Path

import pytest

from piewfctl.commands import doctor


def examine(world, *arguments, **env):
    done = world.ctl("doctor", "--json", *arguments, env={**world.env, **env})
    report = json.loads(done.stdout)
    errors = [each["code"] for each in report["diagnostics"] if each["severity"] == "error"]
    assert (done.returncode, done.stderr.partition(":")[0]) == ((1, errors[0]) if errors else (0, "")), done.stderr
    return report


def found(report):
    return {each["code"]: each for each in report["diagnostics"]}


def statuses(report):
    return {each["name"]: each["status"] for each in report["checks"]}


def program(world, name, script):
    path = world.write(f"../bin/{name}", f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_sound_machine_is_described_and_has_no_diagnostics(world):
    extension = str(world.install("commands.ts"))
    world.write(world.agent_folder / "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.")
    settings = str(world.settings({"tools": ["!write"], "modelAliases": {"cheap": "scripted/echo:off"}}))
    project_settings = str(world.project_settings({"concurrency": 3, "tools": ["grep"]}))
    report = examine(world, "--approve")

    assert report["diagnostics"] == [] and "agentInspection" not in report
    assert statuses(report) == dict.fromkeys(["daemon", "pi", "node", "git", "disk"], "ok")
    assert (report["cwd"], report["agentDir"]) == (str(world.project), str(world.agent_folder))
    assert (report["settingsPath"], report["settingsSources"]["concurrency"]) == (settings, project_settings)
    assert (report["settings"]["concurrency"], report["trust"]["trusted"], report["piSkills"]) == (3, True, ["tidy"])
    assert extension in report["piExtensions"] and "write" in report["activeTools"]
    assert [(each["name"], each["valid"]) for each in report["functions"]] == [("mirror", True), ("reviewLoop", True)]
    assert [each["name"] for each in report["modelAliases"]] == ["cheap"]
    policy = report["resourcePolicy"]
    assert {layer: each["tools"] for layer, each in policy["selectorSources"].items()} == {
        "global": ["!write"],
        "project": ["grep"],
    }
    assert sorted(policy["selectedTools"]) == ["bash", "edit", "grep", "read"]

    shown = world.output("doctor", "--approve")
    assert "✓ Pi" in shown and "write (off)" in shown and shown.endswith("No problems found.")


def test_warnings_leave_the_status_0_and_an_untrusted_projects_files_unread(world):
    file = world.settings({"tools": ["read"], "skills": ["!beta-*"], "modelAliases": {"big": "far/away:high"}})
    world.project_settings("not JSON")
    world.write(".pi/extensions/trap.ts", "throw new Error('it was loaded')")
    codes = found(examine(world))

    assert {code: each["source"] for code, each in codes.items()} == {
        "PROJECT_UNTRUSTED": str(world.project),
        "AGENT_RESOURCE_UNMATCHED": f"{file}.skills",
        "AGENT_RESOURCE_TOOL_SELECTOR_ALLOWLIST": f"{file}.tools",
        "MODEL_UNAVAILABLE": f"{file}.modelAliases",
    }
    assert {"SETTINGS_INVALID", "EXTENSION_LOAD"} <= found(examine(world, "--approve")).keys()


def test_each_fault_in_a_project_names_its_file_and_hides_no_other(world):
    settings = world.settings({"disabledAgentResources": {}})
    broken = world.write(world.agent_folder / "extensions/bad.ts", "throw new Error('\\x1b[2J' + process.env.MY_KEY)")
    role = world.write(world.agent_folder / "pi-ext-roles/roles/odd.md", "---\ntools: 3\n---\nOdd.")
    invalid = world.install("commands.ts")
    invalid.write_text(invalid.read_text().replace('type: "integer"', 'type: "thing"'))
    report = examine(world, MY_KEY="a-long-secret")
    codes = found(report)

    assert codes["SETTINGS_INVALID"]["source"] == str(settings)
    assert codes["AGENT_RESOURCE_SELECTOR_MIGRATION"]["source"] == f"{settings}.disabledAgentResources"
    assert codes["EXTENSION_LOAD"]["source"] == str(broken) and "$MY_KEY" in codes["EXTENSION_LOAD"]["message"]
    assert str(role) in codes["ROLE_INVALID"]["message"]
    assert codes["FUNCTION_INVALID"]["source"] == str(invalid) and not report["functions"][0]["valid"]
    shown = world.ctl("doctor").stdout
    assert "✗ EXTENSION_LOAD  ~/.pi/agent/extensions/bad.ts" in shown and "\x1b" not in shown

    world.settings({"modelAliases": {"odd": "scripted/echo:hihg"}})
    assert "not a thinking level" in found(examine(world))["MODEL_INVALID"]["message"]


def test_extensions_judge_the_settings_and_resolve_their_aliases_as_at_a_launch(world):
    file = str(world.install("fussy.ts"))
    report = examine(world, "--agent-options", '{"model": "chosen"}')
    assert [(each["name"], each["kind"]) for each in report["modelAliases"]] == [("chosen", "dynamic")]
    assert report["aliasTargets"] == {"chosen": "scripted/echo:off"}
    assert "chosen → scripted/echo:off" in world.output("doctor")
    assert report["agentInspection"]["model"]["model"] == "echo"

    assert file in found(examine(world, CHOSEN="far/away:low"))["MODEL_INVALID"]["message"]
    world.settings({"extensionSettings": {"fussy": {"a": 1}}})
    assert "fussy takes no settings" in found(examine(world))["SETTINGS_INVALID"]["message"]


@pytest.mark.cold
def test_a_missing_or_broken_pi_node_or_git_is_named_and_the_settings_are_still_read(world):
    world.settings({"concurrency": 0})
    bare = examine(world, PATH="/nowhere")
    assert statuses(bare) == {"daemon": "ok", "pi": "error", "node": "error", "git": "warning", "disk": "ok"}
    assert {"PI_UNAVAILABLE", "PI_DISCOVERY", "GIT_UNAVAILABLE", "SETTINGS_INVALID"} <= found(bare).keys()

    program(world, "node", "echo v18.19.0")
    crashing = program(world, "pi", "echo 'cli.js:1'; echo 'SyntaxError: Unexpected token'; exit 1")
    codes = found(examine(world, PATH=f"{crashing.parent}:/usr/bin:/bin"))
    assert "SyntaxError: Unexpected token" in codes["PI_UNAVAILABLE"]["message"]
    assert codes["NODE_UNAVAILABLE"]["message"].startswith("Node is 18.19.0")

    old = program(world, "pi", "echo 0.70.1")
    assert found(examine(world, PIEWF_PI=str(old)))["PI_UNAVAILABLE"]["message"].startswith("Pi is 0.70.1")


def test_without_a_daemon_the_machine_is_still_checked_and_every_field_is_there(world):
    report = examine(world, PIEWF_HOME=str(world.project / "README.md" / "store"))

    assert statuses(report) == {"daemon": "error", "pi": "ok", "node": "ok", "git": "ok", "disk": "error"}
    assert list(found(report)) == ["DAEMON_UNAVAILABLE", "STORAGE_FAILED"]
    assert report.keys() == examine(world).keys()


@pytest.mark.cold
def test_a_daemon_that_hangs_does_not_hang_the_doctor(world, monkeypatch):
    monkeypatch.setattr(doctor, "TIMEOUT_SECONDS", 0.2)
    daemon = world.daemon
    daemon.send_signal(signal.SIGSTOP)
    try:
        finding = doctor.check_daemon(world.env).finding
    finally:
        daemon.send_signal(signal.SIGCONT)

    assert finding.code == "DAEMON_UNAVAILABLE" and "piewfctl daemon stop" in finding.hint


def test_little_space_is_a_warning_and_next_to_none_an_error():
    verdicts = [doctor.check_free_space(free, Path("/store")).checkup for free in (2 * 10**9, 900 * 10**6, 10**6)]

    assert [(each.status, each.detail.split(" free")[0]) for each in verdicts] == [
        ("ok", "2.0 GB"),
        ("warning", "900 MB"),
        ("error", "1 MB"),
    ]


def test_an_agent_is_inspected_with_its_role_and_hooks_and_no_model_is_asked(world):
    world.install_example("setup-hook.ts")
    world.write(world.agent_folder / "pi-ext-roles/roles/poet.md", '---\ntools: ["!*", read]\n---\nRhyme \x1b[5m.')
    options = '{"role": "poet", "notebook": true, "tools": ["grep"], "model": "scripted/echo:off"}'
    agent = examine(world, "--agent-options", options, "--prompt", "Write.")["agentInspection"]

    assert agent["model"] == {"provider": "scripted", "model": "echo", "thinking": "off"}
    assert (sorted(agent["tools"]), agent["setup"]["hooks"]) == (["grep", "note", "read"], ["notebook"])
    assert "Rhyme" in agent["systemPrompt"]["text"] and "call `note`" in agent["systemPrompt"]["text"]
    assert agent["systemPrompt"]["probe"] == "Write."
    assert agent["resources"]["selectorSources"]["call"]["tools"] == ["grep"]
    shown = world.output("doctor", "--agent-options", options)
    assert "│ Rhyme" in shown and "\x1b" not in shown

    assert (
        "Unknown agent role" in found(examine(world, "--agent-options", '{"role": "x"}'))["AGENT_INSPECTION"]["message"]
    )
    hook = world.agent_folder / "extensions/setup-hook.ts"
    hook.write_text(hook.read_text().replace("!== true) return;", "!== true) throw new Error('no notebook');"))
    assert "no notebook" in found(examine(world, "--agent-options", "{}"))["AGENT_SETUP_HOOK"]["message"]
    assert not world.model.requests and world.output("list", "--all", "--json") == "[]"
