"""Roles, in the real Pi."""

import json
import shutil

import pytest

from piewf_protocol.methods import GetCatalog, GetTree
from tests.support.extensions import register, request_of, tools_of
from tests.support.world import REPOSITORY, refusal

READ_ONLY = ["find", "grep", "ls", "read"]
PIRATE = '---\ndescription: Says arr\ntools: ["!*", read]\n---\nTalk like a pirate, café and all.\nAlways.\n'


@pytest.fixture
def role(world):
    def role(name, content, home=world.agent_folder, folder="pi-ext-roles"):
        return world.write(world.project / home / folder / "roles" / f"{name}.md", content)

    return role


def catalog(world, **context):
    return {each.name: each for each in world.call(GetCatalog(context=world.context(**context))).roles}


def test_the_bundled_roles_have_their_tools_and_follow_their_aliases(world):
    world.settings({"modelAliases": {"reviewer-model": "scripted/other:high"}})
    names = list(catalog(world))
    assert catalog(world)["scout"].description in world.output("catalog")

    run = world.ended("for (const role of args) await agent(role, { role });", args=names)

    assert {request.task: (request.model, tools_of(request)) for request in world.model.requests} == {
        "developer": ("echo", ["bash", "edit", "read", "write"]),
        "oracle": ("echo", ["bash", *READ_ONLY]),
        "researcher": ("echo", READ_ONLY),
        "reviewer": ("other", READ_ONLY),
        "scout": ("echo", READ_ONLY),
    }
    assert [(agent.label, agent.role) for agent in world.status(run).agents] == [(name, name) for name in names]
    assert [node.role for node in world.call(GetTree(run_id=run)).nodes] == names
    assert world.status(run).warnings == []
    assert request_of(world, {"model": "developer-model"}).model == "echo"
    failed = world.wait(world.launch("return agent('@fail 400 9', { role: 'scout', label: 'Lookout' });"))
    assert (failed.diagnostics.failed_agent.role, failed.diagnostics.failed_agent.label) == ("scout", "Lookout")


def test_a_role_ranks_between_the_settings_and_the_call(world, role):
    world.write("AGENTS.md", "House rules.")
    world.settings({"tools": ["!edit", "!write"]})
    role("terse", "---\nmodel: scripted/other:low\ntools: [edit, '!bash']\ncontextFiles: []\n---\nBe terse.")
    role("alone", "---\nis_system_prompt: true\n---\nREADME.md")

    plain = request_of(world, {"role": "terse"})
    assert (plain.model, tools_of(plain), "House rules" in plain.system) == ("other", ["edit", "read"], False)
    call = {"model": "echo", "tools": ["bash"], "contextFiles": ["cwd"], "systemPromptAppend": "And kind."}
    changed = request_of(world, {"role": "terse", **call})
    assert (changed.model, tools_of(changed)) == ("echo", ["bash", "edit", "read"])
    assert "House rules" in changed.system and "Be terse.\n\nAnd kind." in changed.system

    assert request_of(world, {"role": "alone"}).system.startswith("README.md")
    clash = refusal(world.launch, "agent('hi', { role: 'alone', systemPrompt: 'Mine' })")
    assert clash.code == "INVALID_METADATA" and "alone.md replaces the system prompt" in clash.message


def test_later_folders_win_and_an_untrusted_project_has_none(world, role):
    example = world.agent_folder / "extensions" / "packaged-roles"
    shutil.copytree(REPOSITORY / "examples" / "extensions" / "packaged-roles", example)
    assert tools_of(request_of(world, {"role": "historian"})) == ["bash", "read"]

    for home in (world.agent_folder, ".pi"):
        for folder in ("pi-extensible-workflows", "pi-ext-roles"):
            file = role("historian", f"Of {home}", home, folder)
            assert catalog(world, trusted=True)["historian"].file == str(file)

    role("local", "---\nnot: [yaml", ".pi")
    world.write(".pi/pi-ext-roles/settings.json", {"tools": ["!*"]})
    request = request_of(world, {"role": "historian"}, context=world.context(trusted=False))
    assert f"Of {world.agent_folder}" in request.system and "bash" in request.tools


def test_packaged_roles_must_exist_and_differ(world):
    one, two = (world.write(world.root / name / "twin.md", "A twin.") for name in ("one", "two"))
    file = register(world, "a.ts", f"roleDirectories: {json.dumps([str(one.parent), two.parent.as_uri()])}")
    assert f"Both {one} and {two}" in refusal(world.launch, "agent('hi', { role: 'scout' })").message

    shutil.rmtree(two.parent)
    assert f"{file} has {two.parent} in its" in refusal(world.launch, "agent('hi', { role: 'scout' })").message


def test_shared_settings_rank_below_the_workflows_and_need_no_role(world, role):
    world.install_example("settings.ts")
    world.settings({"tools": ["edit"], "modelAliases": {"mine": "scripted/echo:off"}})
    shared = {
        "tools": ["!edit", "!write"],
        "modelAliases": {"mine": "scripted/other:off", "scout-model": "ours", "ours": "scripted/other:low"},
        "extensionSettings": {"reports": {"language": "Dutch"}},
    }
    path = world.write(world.agent_folder / "pi-ext-roles" / "settings.json", "\ufeff" + json.dumps(shared))
    role("greek", "---\nextensionSettings: { reports: { language: Greek } }\n---")
    role("bare", "---\nextensions: ['!../../extensions/*.ts']\n---")

    request = request_of(world, {"model": "mine"})
    assert (request.model, tools_of(request)) == ("echo", ["bash", "edit", "read"]) and "in Dutch" in request.system
    assert request_of(world, {"role": "scout"}).model == request_of(world, {"model": "ours"}).model == "other"
    assert "in Greek" in request_of(world, {"role": "greek"}).system
    assert "in Dutch" not in request_of(world, {"role": "bare"}).system

    world.write(path, {"tool": []})
    assert str(refusal(world.launch, "agent('hi')")).startswith(f"INVALID_SETTINGS: The roles' settings in {path}")


def test_role_files_are_read_as_people_save_them(world, role):
    saved = {
        "bom": "\ufeff" + PIRATE,
        "crlf": PIRATE.replace("\n", "\r\n"),
        "cr": PIRATE.replace("\n", "\r"),
        "spaced": "\n\n" + PIRATE.replace("---\n", "--- \n") + "\n\n",
        "foreign": PIRATE.replace("description", "name: pirate\ndescription"),
    }
    for name, content in {"clean": PIRATE, **saved, "._clean": b"\x00\x05\xff"}.items():
        role(name, content)

    world.value("for (const role of args) await agent('hi', { role });", args=["clean", *saved])

    clean, *others = world.model.requests
    assert tools_of(clean) == ["read"] and "Talk like a pirate, café and all.\nAlways." in clean.system
    assert [other.body for other in others] == [clean.body] * len(saved)
    assert {catalog(world)[name].description for name in ("clean", "crlf")} == {"Says arr"}


def test_a_bad_role_file_blocks_every_role_and_is_named(world, role):
    for content, words in [
        ("---\ntools: [read\n---\n", "its line 2 is not valid YAML"),
        ("\r\n---\r\nskills: []\r\n\r\nmodel: a: b\r\n---\r\n", "its line 5 is not valid YAML. Nested mappings"),
        ("---\ntools: [\u201c!*\u201d, read]\n---\n", "`tools` has \u201c!*\u201d in curly quotes"),
        ("---\nskills:\n  - \u2018!secret\u2019\n---\n", "`skills` has \u2018!secret\u2019 in curly quotes"),
        ("---\ntools: ['!*']\nNo end.", "no closing ---"),
        ("---\ntools: read, grep\n---\n", "`tools` must be a list"),
        ("---\ntools: [!*, read]\n---\n", "`tools` must be a list"),
        ("---\nTool: ['!*']\n---\n", "write `Tool` as `tools`"),
        ("---\nthinking: high\n---\n", "part of `model`"),
        ("---\nmodel: scripted/echo\n---\n", "provider/model:thinking"),
        (PIRATE.encode("utf-16"), "not UTF-8"),
        (PIRATE.encode("cp1252"), "not UTF-8"),
    ]:
        file = role("bad", content)
        failure = refusal(world.launch, "return agent('hi', { role: 'reviewer' });")
        assert str(failure).startswith(f"INVALID_METADATA: The role file {file} cannot be used"), content
        assert words in failure.message and str(failure).endswith("(line 1 of the workflow)"), content

    run = world.ended("return agent('hi');")
    assert world.result(run) == "echo:hi" and str(file) in world.status(run).warnings[0]


def test_a_restriction_that_has_no_effect_is_a_warning_that_names_the_file(world, role):
    world.write(world.agent_folder / "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.")
    world.settings({"tools": ["!edit"]})
    doubtful = {
        "foreign": ("---\nexcludeTools: [bash, write]\n---\n", "has `excludeTools`, which is not a role setting"),
        "listed": ("---\ntools: [read, grep]\n---\n", "restricts no tools"),
        "skilled": ("---\nskills: [tidy]\n---\n", "restricts no skills"),
        "misspelt": ("---\ntools: ['!Bash']\n---\n", "turns off 'Bash', which is no tool. Did you mean 'bash'?"),
        "prefaced": ("<!-- Mine -->\n---\ntools: ['!*']\n---\n", "has `tools` on its line 3, where it has no effect"),
        "unfenced": ("tools: ['!*']\n---\nBe good.", "has `tools` on its line 1, where it has no effect"),
    }
    expected = [f"The role file {role(name, text)} {words}" for name, (text, words) in doubtful.items()]
    role("sound", "---\nname: sound\ntools: [edit, grep]\n---\nAnswer as\ndescription: …")
    role("wary", "---\ntools: ['!web_search']\n---\n")

    assert world.status(world.ended("agent('a', { role: 'sound' }); agent('b', { role: 'wary' })")).warnings == []
    run = world.ended("for (const role of args) await agent('hi', { role });", args=list(doubtful))

    warnings = world.status(run).warnings
    assert [said[: len(words)] for said, words in zip(warnings, expected, strict=True)] == expected
    assert expected[0] in world.output("check", world.write("flow.js", "agent('hi', { role: 'foreign' })"))
    found = json.loads(world.output("doctor", "--json"))["diagnostics"]
    assert {(each["code"], each["message"]) for each in found} == {("ROLE_INEFFECTIVE", each) for each in warnings}


def test_a_model_that_pi_lacks_is_traced_to_its_role_before_anything_is_paid_for(world, role):
    file = role("reviewer", "---\nmodel: scripted/gone:high\n---\n")
    said = f"The role file {file} asks for 'scripted/gone:high'. The model 'scripted/gone' is not available."

    [found] = json.loads(world.output("doctor", "--json"))["diagnostics"]
    refused = world.ctl("run", "reviewLoop", "Mend it.").stderr

    assert (found["code"], found["source"]) == ("MODEL_UNAVAILABLE", str(file)) and said in found["message"]
    assert refused.startswith(f"UNKNOWN_MODEL: {said}") and "(line" not in refused
    assert said in world.failure("return agent('hi', { role: args });", args="reviewer").message
    assert not world.model.requests
    assert request_of(world, {"role": "reviewer", "model": "other"}).model == "other"


def test_an_untrusted_projects_role_says_how_to_trust_it(world, role):
    role("local", "Ours.", ".pi")

    def refused(name):
        return refusal(world.launch, f"agent('hi', {{ role: '{name}' }})", context=world.context(trusted=False)).message

    assert "`--approve` trusts it" in refused("local") and "--approve" not in refused("absent")


def test_a_check_knows_the_roles(world):
    done = world.ctl("check", world.write("flow.js", "\nagent('hi', { role: 'critic', label: args });"), "--json")

    assert done.returncode == 1 and "Unknown agent role: critic. The roles are developer, oracle" in done.stdout


def test_a_changed_role_reaches_new_runs_and_leaves_running_ones_as_they_were(world, role, gate):
    script = f"await shell({gate.command!r}); return agent(args, {{ role: 'scout' }});"
    runs = []
    for revision in ("Bundled", "First edition", "Second edition"):
        if runs:
            role("scout", revision)
        runs.append(world.launch(script, args=revision))
        gate.reached(len(runs))

    gate.open()

    assert all(map(world.result, runs))
    systems = {request.task: request.system for request in world.model.requests}
    assert "You explore a codebase" in systems.pop("Bundled")
    assert all(revision in system for revision, system in systems.items())


def test_roles_outlast_a_blanket_selector_but_can_be_turned_off_or_replaced(world, role):
    world.settings({"extensions": ["!*"]})
    assert tools_of(request_of(world, {"role": "scout"})) == READ_ONLY

    world.settings({"extensions": ["!builtin:roles"]})
    role("bad", "---\n")
    run = world.ended("return agent('hi', { role: 42 });")
    assert (world.result(run), world.status(run).warnings, catalog(world)) == ("echo:hi", [], {})

    world.settings({})
    hook = "roles: { prepare(made, { options }) { made.systemPrompt = `My own ${options.role}`; } }"
    register(world, "mine.ts", f"agentPreparationHooks: {{ {hook} }}")
    assert request_of(world, {"role": "anything"}).system.startswith("My own anything")


def test_the_nearest_trusted_system_file_replaces_pis_prompt_and_a_role_adds_to_it(world):
    for folder in (world.agent_folder, world.agent_folder.parent, world.project / ".pi"):
        world.write(folder / "pi-extensible-workflows" / "SYSTEM.md", f"From {folder}.")
        assert request_of(world, {}, context=world.context(trusted=True)).system.startswith(f"From {folder}.")

    system = request_of(world, {"role": "scout"}, context=world.context(trusted=False)).system
    assert system.startswith(f"From {world.agent_folder.parent}.") and "You explore a codebase" in system


def test_a_system_file_is_read_as_a_role_is(world):
    file, text = world.agent_folder / "pi-extensible-workflows" / "SYSTEM.md", "Mind the café."
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        world.write(file, text.encode(encoding))
        failure = refusal(world.launch, "return agent('hi');")
        assert str(failure).startswith(f"CONFIG_ERROR: The system prompt {file} cannot be used: it is not UTF-8")
    assert world.ctl("doctor").stderr.startswith("SYSTEM_PROMPT_INVALID")
    assert request_of(world, {"systemPrompt": "Mine."}).system.startswith("Mine.")

    world.write(file, text.encode("utf-8-sig"))
    assert request_of(world, {}).system.startswith(text)


@pytest.mark.parametrize("at_first", ["First edition.", None])
def test_a_changed_system_file_reaches_only_new_runs(world, gate, at_first):
    file = world.agent_folder / "pi-extensible-workflows" / "SYSTEM.md"
    if at_first:
        world.write(file, at_first)
    run = world.launch(f"""
        const writer = agent.create({{ name: "writer" }});
        await writer.send("One.");
        await shell({gate.command!r});
        await writer.send("Two.");
        await agent("Three.");
    """)
    gate.reached()

    world.write(file, "Second edition.")
    assert request_of(world, {}).system.startswith("Second edition.")
    gate.open()

    world.result(run)
    first, _, *later = world.model.requests
    assert [each.system for each in later] == [first.system] * 2
