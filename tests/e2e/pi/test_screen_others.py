"""`/workflow` on the runs of other sessions and of terminals, in the real Pi under tmux."""

from piewf_protocol.methods import List, Pause
from tests.support.pi import tool
from tests.support.tmux import PiScreen
from tests.support.world import until


def test_a_person_answers_and_resumes_them_and_the_owner_still_gets_the_result(world, gate, open_pi):
    owner = open_pi("--model", "scripted/other")
    theirs = owner.launch(
        f"""const colour = await ask({{ name: "colour", prompt: "Which?", choices: ["red", "blue"] }});
        await shell({gate.command!r});
        return agent(colour);""",
        name="theirs",
    )
    owner.dialog()
    world.launch("return 1", name="scripted")

    with PiScreen(world, rows=40) as screen:
        screen.shows("theirs waits for an answer: /workflow")
        screen.say(tool("workflow_respond", runId=theirs, name="colour", text="red"), "@say Refused.")
        screen.shows("belongs to another session", "\n Refused.")

        screen.enter("/workflow")
        screen.shows("other session  waits for you", "terminal  completed", without=["Delete ended runs"])
        screen.pick("other session  ")
        screen.shows("←→ fold")
        screen.press("Enter")
        screen.pick("Answer colour…")
        screen.pick("blue")
        gate.reached()
        world.call(Pause(run_id=theirs))
        gate.open()
        screen.shows("theirs  workflow  paused")  # which no notification tells this session
        screen.pick("Resume")
        screen.shows("theirs  workflow  completed")

        assert '"echo:blue"' in owner.follow_up(theirs)
        until(lambda: world.status(theirs).delivery.state == "delivered")
        assert world.status(theirs).agents[0].model.startswith("scripted/other")
        assert not world.call(List(session_id=screen.SESSION))
        assert "echo:blue" not in "".join(each.read_text() for each in world.agent_folder.rglob("*on-screen.jsonl"))
