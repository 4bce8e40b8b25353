"""The real Pi with the shim, as a person would run it: once in print mode, or kept open in RPC mode."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.world import PATIENCE_SECONDS, REPOSITORY, until

SHIM = REPOSITORY / "client" / "pi"
EXTENSIONS = REPOSITORY / "tests" / "e2e" / "pi" / "extensions"


def install_shim(world):
    """Leaves what `piewfctl pi install` would, without the cost of running Pi."""
    settings = world.agent_folder / "settings.json"
    world.write(settings, {**json.loads(settings.read_text()), "packages": [str(SHIM)]})
    world.write(world.agent_folder / "piewf" / "install.json", {"command": [sys.executable, "-m", "piewfctl"]})


def tool(name, /, **arguments):
    """A directive for the scripted model."""
    return f"@tool {name} {json.dumps(arguments)}"


def prompt(*directives):
    return "\n".join(["Please.", "@anew", *directives])


def text(message):
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(item.get("text", "") for item in content)


def print_mode(world, *directives, flags=()):
    """Gives what `pi -p` prints. Unless told otherwise, the scripted model repeats the last tool result."""
    done = world.ctl("-p", *flags, prompt(*directives), program="pi")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def saved(session_file):
    return [json.loads(line) for line in Path(session_file).read_bytes().split(b"\n")[:-1]]


def follow_ups(session_file):
    return [entry for entry in saved(session_file) if entry["type"] == "custom_message"]


@contextmanager
def held_up(world, event):
    """Has `sluggish.ts` keep Pi at that event during the block. Gives a function that waits until it does."""
    file = world.write(event, "")
    yield lambda: until(file.read_text)
    file.unlink()


class Pi:
    """`events` has all that it has written. `extensions` are files of `tests/e2e/pi/extensions`."""

    def __init__(self, world, *flags, extensions=(), **options):
        self.events = []
        self._commands = self._dialogs = 0
        loaded = [word for name in extensions for word in ("-e", EXTENSIONS / name)]
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = world.spawn("--mode", "rpc", *loaded, *flags, program="pi", **pipes, **options)
        threading.Thread(target=self._read, daemon=True).start()
        self._identify()

    def _read(self):
        for line in self.process.stdout:
            self.events.append(json.loads(line) if line.startswith("{") else {"type": "noise", "text": line})

    def _identify(self):
        state = self.command("get_state")
        self.id, self.file = state["sessionId"], state.get("sessionFile")

    def _send(self, message):
        self.process.stdin.write(json.dumps(message) + "\n")
        self.process.stdin.flush()

    def seen(self, kind, **fields):
        return [each for each in self.events if each["type"] == kind and fields.items() <= each.items()]

    def command(self, kind, **fields):
        return self.order(kind, **fields)()

    def order(self, kind, **fields):
        """Gives a function that waits for the command's answer."""
        self._commands += 1
        self._send({"id": (number := str(self._commands)), "type": kind, **fields})

        def answer():
            [response] = until(lambda: self.seen("response", id=number))
            assert response["success"], response
            return response.get("data")

        return answer

    def switch(self, kind, **fields):
        """For the commands that replace the session."""
        self.command(kind, **fields)
        self._identify()

    def idle(self):
        until(lambda: not self.command("get_state")["isStreaming"])

    # Prompts and tools

    def say(self, *directives):
        """Returns as soon as Pi has taken the prompt."""
        self.command("prompt", message=prompt(*directives), streamingBehavior="followUp")

    def begin(self, name, /, **arguments):
        """Has the model call a tool. Gives a function that waits for the result, with `isError` in it."""
        before = len(self._results(name))
        self.say(tool(name, **arguments), "@say Done.")

        def result():
            ended = until(lambda: self._results(name)[before:])[0]
            self.idle()
            return {**ended["result"], "isError": ended["isError"]}

        return result

    def _results(self, name):
        return [each for each in self.seen("tool_execution_end", toolName=name) if "parentToolCallId" not in each]

    def result(self, name, /, **arguments):
        return self.begin(name, **arguments)()

    def call(self, name, /, **arguments):
        """Gives the structured result of a call that must succeed."""
        result = self.result(name, **arguments)
        assert not result["isError"], result["content"]
        return result["structuredContent"]

    def refusal(self, name, /, **arguments):
        result = self.result(name, **arguments)
        assert result["isError"], result["content"]
        return text(result)

    def launch(self, script, **parameters):
        return self.call("workflow", **{"name": "test", "script": script, **parameters})["runId"]

    # What reaches the session

    @property
    def follow_ups(self):
        return follow_ups(self.file)

    def follow_up(self, run, number=1):
        """The text of that message about the run, once it is saved and any turn that it started is over."""
        found = until(
            lambda: [each for each in self.follow_ups if each["details"].get("run", {}).get("runId") == run][
                number - 1 :
            ]
        )
        self.idle()
        return text(found[0])

    @property
    def notices(self):
        return [each["message"] for each in self.seen("extension_ui_request", method="notify")]

    def dialog(self):
        """The next one that is put before the person."""

        def dialogs():
            return [
                each for each in self.seen("extension_ui_request") if each["method"] in ("select", "confirm", "input")
            ]

        self._dialogs += 1
        return until(lambda: dialogs()[self._dialogs - 1 :])[0]

    def reply(self, dialog, **answer):
        """With `value`, `confirmed` or `cancelled`."""
        self._send({"type": "extension_ui_response", "id": dialog["id"], **answer})

    # Endings

    def quit(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_SECONDS) == 0
        assert not self.faults

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def faults(self):
        errors = self.seen("extension_ui_request", notifyType="error")
        return [*self.seen("noise"), *self.seen("extension_error"), *errors]
