"""Like agents write their shared prefix once. The cache is a mock of Anthropic's published rules."""

import time

import pytest

from piewfd.engine.governor.prompt_cache import LONGEST_WAIT_SECONDS
from tests.support.apis.anthropic import Anthropic
from tests.support.apis.bedrock import Bedrock
from tests.support.apis.openai import Completions, Responses
from tests.support.providers import fan_out
from tests.support.world import until

RULES = "Keep every function short, and test it.\n" * 1000
RULES_TOKENS = len(RULES) // 4
IN_WORKTREES = """return await Promise.all(["a", "b", "c"].map((name) =>
    withWorktree(name, async ({ path }) => [path, await agent(`Work on ${name}.`)])));"""
FORKS = """const reader = agent.create({ name: "reader" });
await reader.send("A line of the code that forks share.\\n".repeat(args.lines) + '@result {"result": "Read."}');
return await Promise.all(["a", "b", "c"].map((name) => withWorktree(name, async ({ path }) => {
    const fork = reader.fork({ name });
    await fork.send(`@anew\\nBuild ${name}.`, args.options);
    await fork.send(`@anew\\nTest ${name}.`, args.options);
    return path;
})));"""
OTHER_SCHEMA = {"outputSchema": {"type": "string", "minLength": 1}}
APPENDER = """export default (pi) =>
    pi.on("before_agent_start", ({ systemPrompt }) => ({ systemPrompt: `${systemPrompt}\\n\\nMind the gap.` }));"""


@pytest.fixture(autouse=True)
def _rules(world):
    world.write("AGENTS.md", RULES)
    world.commit("Add rules")


def slow_to_begin(server):
    server.before_response = lambda request: server.hold("first token")
    return server


def held(world, run, agents):
    until(lambda: sum(event.get("forCache", False) for event in world.events(run, "agent.deferred")) >= agents)


def all_in_flight(server, agents):
    until(lambda: server.in_flight == agents)
    spread = server.requests[-1].arrived - server.requests[-agents].arrived
    assert spread < LONGEST_WAIT_SECONDS, "They came only when their wait ran out."


def writers(world, run):
    """How many requests wrote the rules to the cache."""
    return sum(event["spent"].get("cacheWrite", 0) > RULES_TOKENS for event in world.events(run, "agent.spent"))


@pytest.mark.sandboxed
def test_the_sandbox_puts_no_folder_in_the_shared_prefix(world, serve):
    serve(Anthropic())
    world.result(run := world.launch(IN_WORKTREES, sandbox="bubblewrap"))
    assert writers(world, run) == 1


def test_siblings_wait_until_the_first_response_begins_and_no_longer(world, serve):
    server = slow_to_begin(serve(Anthropic()))
    run = world.launch(fan_out(8, "@hold rest"))
    held(world, run, 7)
    server.release("first token")
    all_in_flight(server, 8)
    server.release("rest")

    assert world.result(run) == 8
    assert writers(world, run) == 1


@pytest.mark.parametrize("extension", [None, APPENDER], ids=["plain", "with an extension's own prompt"])
def test_agents_in_worktrees_share_the_prefix_and_each_knows_its_folder(world, serve, extension):
    if extension:
        world.write(world.agent_folder / "extensions" / "appender.js", extension)
    server = slow_to_begin(serve(Anthropic()))
    run = world.launch(IN_WORKTREES)
    held(world, run, 2)
    server.release("first token")
    folders = {said.removeprefix("echo:"): path for path, said in world.result(run)}
    later = world.ended('await agent("Work in the launch folder.")')
    folders["Work in the launch folder."] = world.project

    assert (writers(world, run), writers(world, later)) == (1, 0)
    for request in server.requests:
        [task] = request.texts("user")
        assert request.system.endswith(f"<cwd>\n{folders[task]}\n</cwd>")
        assert f'<project_instructions path="AGENTS.md">\n{RULES}' in request.system
        assert ("Mind the gap." in request.sent["system"][0]["text"]) == bool(extension)


@pytest.mark.parametrize("reason", ["it is cached already", "it is short", "the provider has no cache"])
def test_nobody_waits_for_a_prefix_if(world, serve, reason):
    api = Anthropic()
    if reason == "the provider has no cache":
        api.prices = (("input", 3), ("output", 15), ("cacheRead", 0), ("cacheWrite", 0))
    server = serve(api)
    if reason == "it is short":
        world.write("AGENTS.md", "Be brief.")
    elif reason == "it is cached already":
        world.value('await agent("Go first.")')
    slow_to_begin(server)
    run = world.launch(fan_out(4))

    all_in_flight(server, 4)
    server.release("first token")
    assert world.result(run) == 4


def test_when_the_writer_is_refused_the_others_back_off_and_one_of_them_writes(world, serve):
    server, refused_at = serve(Anthropic()), []

    def refuse_the_first(request, in_flight):
        if request is not server.requests[0]:
            return None
        server.hold("refusal")
        refused_at.append(time.monotonic())
        return server.api.error(529, "Overloaded")

    server.refuse = refuse_the_first
    run = world.launch(fan_out(4))
    held(world, run, 3)
    server.release("refusal")

    assert world.result(run) == 4
    _, *served = server.requests
    assert served[0].arrived - refused_at[0] >= 0.25
    assert (len(served), writers(world, run)) == (4, 1)


@pytest.mark.parametrize("api", [Responses, Completions])
def test_like_agents_have_one_cache_key(world, serve, api):
    server = serve(api(), compat={"promptCacheKeyMode": "enabled"})
    world.value(IN_WORKTREES)
    world.value('await agent("Differ.", { systemPromptAppend: "Be terse." })')

    *like, other = [request.sent["prompt_cache_key"] for request in server.requests]
    assert len(like) == 3
    assert len(set(like)) == 1
    assert other not in like
    assert len({request.system.rpartition("<cwd>")[0] for request in server.requests[:3]}) == 1


def test_a_gateway_with_anthropic_s_marks_gets_one_before_the_folder(world, serve):
    server = serve(Completions(), compat={"cacheControlFormat": "anthropic"})
    world.value('await agent("Go.")')

    shared, folder = server.requests[0].sent["messages"][0]["content"]
    assert RULES in shared["text"]
    assert shared["cache_control"] == {"type": "ephemeral"}
    assert folder == {"type": "text", "text": f"<cwd>\n{world.project}\n</cwd>"}


@pytest.mark.parametrize("extension", [None, APPENDER], ids=["plain", "with an extension's own prompt"])
def test_forks_in_other_worktrees_read_the_conversation_from_the_cache_and_are_told_where_they_are(
    world, serve, extension
):
    if extension:
        world.write(world.agent_folder / "extensions" / "appender.js", extension)
    server = serve(Anthropic())
    run = world.launch(FORKS, args={"lines": 2000, "options": {}})
    folders = dict(zip("abc", world.result(run), strict=True))

    assert writers(world, run) == 1
    for name, folder in folders.items():
        [request] = [each for each in server.requests if each.task.endswith(f"Test {name}.")]
        _, build, moved, test = request.texts("user")
        assert (build, test) == (f"@anew\nBuild {name}.", f"@anew\nTest {name}.")
        assert f"<cwd>\n{folder}\n</cwd>" in moved


@pytest.mark.parametrize("key", ["made-up", "sk-ant-oat-made-up"], ids=["with a key", "with a subscription"])
def test_forks_with_another_schema_write_the_conversation_again_but_only_once(world, serve, key):
    server = serve(Anthropic(), apiKey=key)
    server.before_response = lambda request: "Build" in request.task and server.hold("first token")
    run = world.launch(FORKS, args={"lines": 2000, "options": OTHER_SCHEMA})
    held(world, run, 2)
    server.release("first token")

    world.result(run)
    assert writers(world, run) == 2


def test_bedrock_gets_cache_points_before_the_folder_and_where_forks_part(world, serve):
    claude = {"id": "echo", "name": "Claude Sonnet 4.5", "cost": dict(Anthropic.prices)}
    server = serve(Bedrock(), models=[claude])
    world.value(FORKS, args={"lines": 1, "options": {}})

    point, sent = {"cachePoint": {"type": "default"}}, server.requests[1].sent
    shared, after_shared, folder = sent["system"]
    assert RULES in shared["text"]
    assert (after_shared, folder) == (point, {"text": f"<cwd>\n{world.project}\n</cwd>"})
    assert [point in message["content"] for message in sent["messages"]] == [False, False, True, False, True]


def test_nobody_waits_for_a_writer_whose_host_is_blocked(world, serve):
    world.install("blocking.ts")
    server = serve(Anthropic())
    server.before_response = lambda request: request.task == "Write." and server.hold("first token")
    world.launch('await agent("Write.")')
    until(lambda: server.requests)
    world.launch("""await agent("@tool exec {}", { model: "strict/other:off" })""")
    until(lambda: world.lines("blocked"))

    run = world.ended('await agent("Follow.")')
    world.write("free", "")
    assert (world.status(run).state, world.events(run, "agent.deferred")) == ("completed", [])
