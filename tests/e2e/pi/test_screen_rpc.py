"""What is drawn where there is no terminal."""

import json

import msgspec

from tests.support.pi import install_shim, saved
from tests.support.world import until


def widgets(pi):
    return [each.get("widgetLines") for each in pi.seen("extension_ui_request", method="setWidget")]


def receipts(pi):
    return [each["data"]["run"]["runId"] for each in saved(pi.file) if each.get("customType") == "workflow-receipt"]


def test_lines_dialogs_listings_and_one_receipt_for_each_run(world, gate, open_pi):
    pi = open_pi()
    script = """return [
        await checkpoint({ name: "ship", prompt: "Ship\\x1b[31m it?", context: {} }),
        await ask({ name: "why", prompt: "Why?" }),
    ];"""
    asking = pi.launch(script, name="asking")
    dialog = pi.dialog()
    assert (dialog["title"], dialog["options"]) == (
        "asking › checkpoint ship\n\nShip it?",
        ["Decide later", "Approve", "Reject"],
    )
    until(lambda: "  ship: Ship it?  /workflow" in (widgets(pi)[-1] or []))
    pi.reply(dialog, value="Reject")
    pi.reply(pi.dialog(), value="Not yet.")
    assert world.result(asking) == ["rejected", "Not yet."]
    pi.follow_up(asking)
    assert (receipts(pi), widgets(pi)[-1]) == ([asking], None)

    slow = pi.launch(f"await shell({json.dumps(gate.command + ' # long' * 20)})", name="slow")
    until(lambda: "…" in "".join(widgets(pi)[-1] or []))
    pi.command("prompt", message="/workflow")
    assert [line.split()[1:4] for line in pi.notices[-1].split("\n")] == [
        ["slow", "running", slow[:8]],
        ["asking", "completed", asking[:8]],
    ]
    assert "\\u001b" not in json.dumps(widgets(pi))
    pi.quit()

    gate.open()
    world.wait(slow)
    pi = open_pi("--session", pi.file)
    pi.follow_up(slow)
    assert receipts(pi) == [asking, slow]


def test_a_reload_takes_the_widget_down_and_a_run_that_is_told_of_twice_has_one_receipt(world, gate, open_pi):
    pi = open_pi(extensions=["toolbox.ts"])
    run = pi.launch(f"await shell({json.dumps(gate.command)})")
    until(lambda: any(widgets(pi)))
    pi.command("prompt", message="/again")
    assert None in widgets(pi)

    pi.say("@hold busy", "@say Done.")  # so that the news stays unheard
    gate.open()
    until(lambda: receipts(pi))
    pi.kill()
    world.model.release("busy")
    pi = open_pi("--session", pi.file)
    pi.follow_up(run)
    assert receipts(pi) == [run]


def test_the_setting_turns_off_the_widget_and_the_receipts(world, open_pi):
    world.settings('\ufeff{"backgroundWidget": false}\r\n')  # as some editors save it
    pi = open_pi()
    pi.follow_up(pi.launch('await shell("true")'))
    assert (widgets(pi), receipts(pi)) == ([], [])


def test_print_mode_lists_runs_and_draws_nothing(world):
    install_shim(world)
    context = msgspec.structs.replace(world.context(), session_id="printed")
    run = world.ended("return 1", name="quick", context=context)
    done = world.ctl("-p", "--session-id", "printed", "/workflow", program="pi")
    [line] = [line for line in (done.stdout + done.stderr).splitlines() if "quick" in line]
    assert line.split()[:4] == ["✓", "quick", "completed", run[:8]]
