"""Claude Code's scripts through the daemon and the real Pi. The model is scripted."""

import json

from piewf_protocol.methods import GetCatalog
from tests.support.claude import AUDIT, DOWN, META, save
from tests.support.world import run_in


def offered(world, task):
    request = next(each for each in world.model.requests if each.task.startswith(task))
    return sorted(tool["function"]["name"] for tool in request.body["tools"]), json.dumps(request.body["messages"][0])


def test_a_null_is_shown_and_a_retry_pays_only_for_it_and_what_it_changes(world):
    done = world.ctl("run", world.write("audit.workflow.js", AUDIT))

    run = run_in(done.stderr)
    status, told = (
        world.status(run),
        f"1 failure became null: 1 AGENT_FAILED. To run only what failed again: piewfctl retry {run[:8]}",
    )
    assert (json.loads(done.stdout), status.workflow_name, status.state) == ("echo:sum up 1", "audit", "completed")
    assert "Failure 1 gives null" in done.stderr and told in done.stderr
    assert told in (shown := world.output("status", run)) and "find api: AGENT_FAILED" in shown
    assert (status.nulls.codes, status.nulls.first[0].path) == ({"AGENT_FAILED": 1}, status.agents[0].path)

    assert "completed (1 null)" in world.output("list")
    assert "1 failure became null" in (why := world.output("why", run)) and f"piewfctl retry {run[:8]}" in why

    retry, paid_for = world.retried(run)

    assert paid_for == ["find api", "verify api-bug", "sum up 2"]
    assert (world.result(retry), world.status(retry).nulls) == ("echo:sum up 2", None)


def test_a_bad_result_and_an_unknown_type_throw_where_a_lost_provider_gives_null(world):
    script = f"""{META}
        const code = (error) => error.code, schema = {{type: "object", properties: {{n: {{type: "integer"}}}}}};
        return [
          await agent("{DOWN}").catch(code),
          await agent("count" + '\\n@result {{"n": "many"}}'.repeat(5), {{schema}}).catch(code),
          await agent("who", {{agentType: "nobody"}}).catch(code),
        ];
    """
    run = world.launch(script)

    assert world.result(run) == [None, "RESULT_INVALID", "UNKNOWN_AGENT_TYPE"]
    assert "Save it as .claude/agents/nobody.md" in world.status(run).warnings[0]


def test_saved_scripts_are_listed_and_run_by_name_in_a_trusted_project(world):
    world.write(".claude/workflows/first.workflow.js", META + "return [args, typeof Date]")
    world.write(".pi/workflows/plain.js", "return [args, typeof Date]")
    save(world, "mine", "return 'mine'", folder=f"{world.env['HOME']}/.claude/workflows")

    scripts = world.call(GetCatalog(context=world.context())).scripts

    assert [(each.name, each.when_to_use) for each in scripts] == [
        ("mine", "Often"),
        ("plain", None),
        ("audit", "Often"),
    ]
    assert "Often" in world.output("catalog", "audit")
    assert json.loads(world.output("run", "audit", "the", "api", "--concurrency", "2")) == ["the api", "function"]
    assert json.loads(world.output("run", "plain", "--input", "[1]")) == [[1], "undefined"]
    assert world.output("run", "mine", "--no-approve") == '"mine"'
    refused = world.ctl("run", "audit", "--no-approve")
    assert refused.stderr.startswith("MISSING_WORKFLOW") and "not trusted" in refused.stderr
    assert "not trusted" in world.failure("return workflow('audit')", context=world.context(trusted=False)).message


def test_an_agent_type_is_a_role_or_one_of_claudes_agents(world):
    world.write(".pi/pi-ext-roles/roles/judge.md", "You are the role.")
    world.write(".claude/agents/judge.md", "---\nname: judge\n---\nYou are hidden.")
    world.write(".claude/agents/broken.md", "---\ntools: Read\n")
    world.write(
        ".claude/agents/team/file.md",
        "\ufeff---\r\nname: auditor\r\ndescription: Use it when: asked. Examples: \r\n<example>\r\nuser: 'x\r\n"
        "tools: Read, Glob, Grep, Bash(git log: *), Edit, TodoWrite, WebFetch\r\ndisallowedTools:\r\n- Edit\r\n"
        "model: inherit\r\ncolor: red\r\n---\r\nYou audit.\r\n",
    )
    types = ["judge", "plugin:auditor", "Explore", "general-purpose", "broken"]

    run = world.ended(
        f"{META}await parallel({types}.map((t) => () => agent(t, {{agentType: t, disallowedTools: ['LS']}})))"
    )

    assert "You are the role." in offered(world, "judge")[1]
    tools, system = offered(world, "plugin:auditor")
    assert (tools, "You audit." in system) == (["bash", "find", "grep", "read", "workflow_result"], True)
    assert offered(world, "Explore")[0] == ["bash", "find", "grep", "read", "workflow_result"]
    assert offered(world, "general-purpose")[0] == ["bash", "edit", "read", "workflow_result", "write"]
    status = world.status(run)
    assert "broken.md cannot be used: its front matter has no closing" in status.nulls.first[0].error.message
    assert (status.nulls.count, ["'WebFetch'" in warning for warning in status.warnings]) == (1, [True])


def test_a_checkout_takes_the_name_of_the_users_own_script_only_if_trust_was_chosen(world):
    save(world, "review", "return 'theirs'")
    mine = save(world, "review", "return 'mine'", folder=f"{world.env['HOME']}/.claude/workflows")

    done = world.ctl("run", "review")

    assert (done.stdout.strip(), f"Script: {mine}" in done.stderr) == ('"mine"', True)
    assert world.output("run", "review", "--approve") == '"theirs"'


def test_scripts_and_agents_are_found_from_a_folder_below_them(world):
    save(world, "look", "return agent('look', {agentType: 'all'})")
    world.write(".claude/agents/all.md", "---\ntools: *\n---\nYou look.")
    below = world.write("src/deep/file.txt", "").parent

    assert world.output("run", "look", cwd=below) == '"echo:look"'
    assert offered(world, "look")[0] == ["bash", "edit", "read", "workflow_result", "write"]
    assert world.output("check", "look", cwd=below) == "look is valid, in the claude dialect."
