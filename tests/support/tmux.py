"""A real terminal around a command: tmux, on a socket of the world's own."""

import re
import shlex
import subprocess

import msgspec

from piewf_protocol import __version__
from piewf_protocol.methods import Hello
from tests.support.pi import install_shim, prompt
from tests.support.world import PIEWFCTL, until

_POINTER = re.compile(r"(?:^|│) → (.*)", re.MULTILINE)


class Screen:
    def __init__(self, world, command, columns=80, rows=30, **env):
        self._socket, self._log = world.root / "tmux.sock", world.root / "terminal.bytes"
        self._env = {**world.env, **env}
        settings = world.write(
            world.root / "tmux.conf", "set -g status off\nset -g extended-keys on\nset -g set-clipboard on\n"
        )
        size = ["-x", str(columns), "-y", str(rows)]
        start = ["-f", settings, "new-session", "-d", *size, "-c", world.project, *command]
        # In one call, so that the log begins with the command's first byte.
        self._tmux(*start, ";", "pipe-pane", f"cat >> {shlex.quote(str(self._log))}")

    def _tmux(self, *arguments, check=True):
        command = ["tmux", "-u", "-S", self._socket, *arguments]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, check=check).stdout

    @property
    def text(self):
        return self._tmux("capture-pane", "-p")

    @property
    def written(self):
        """Every byte that the command has sent to the terminal."""
        return self._log.read_bytes()

    @property
    def clipboard(self):
        return self._tmux("show-buffer", check=False)

    @property
    def windows(self):
        return self._tmux("list-windows", "-F", "#{window_name}").splitlines()

    def go_to_window(self, number):
        self._tmux("select-window", "-t", f":{number}")

    def go_to_other_pane(self):
        self._tmux("last-pane")

    def until(self, condition):
        """Gives the screen that met it. It looks twice, since the first match may be a frame that is half drawn."""
        return until(
            lambda: condition(self.text) and condition(text := self.text) and text,
            lambda: f"waited in vain, before this screen:\n{self.text}",
        )

    def shows(self, *wanted, without=()):
        return self.until(lambda text: all(map(text.__contains__, wanted)) and not any(map(text.__contains__, without)))

    def press(self, *keys):
        """By tmux's names, such as `Enter` and `Down`. Escape comes last, or it would be read as Alt."""
        self._tmux("send-keys", *keys)

    def type(self, text):
        self._tmux("send-keys", "-l", "--", text)

    def enter(self, text):
        self.type(text)
        self.shows(text)
        self.press("Enter")

    def point_at(self, label):
        """Moves a list's pointer to the nearest row that has the label."""
        lines = self.until(lambda text: label in text and len(_POINTER.findall(text)) == 1).split("\n")
        [here] = [row for row, line in enumerate(lines) if _POINTER.search(line)]
        way = min((row - here for row, line in enumerate(lines) if label in line), key=abs)
        if way:
            self.press(*["Down" if way > 0 else "Up"] * abs(way))
        return self.until(lambda text: any(label in row for row in _POINTER.findall(text)))

    def pick(self, label):
        self.point_at(label)
        self.press("Enter")

    def back(self, *wanted, without=()):
        self.press("Escape")
        return self.shows(*wanted, without=without)

    def resize(self, columns, rows):
        self._tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def close(self):
        self._tmux("kill-server", check=False)


class PiScreen(Screen):
    """The real Pi with the shim. `launch` starts a run of its session without troubling its model."""

    SESSION = "on-screen"

    def __init__(self, world, *flags, **options):
        install_shim(world)
        world.write(world.agent_folder / "piewf" / "announced-version", __version__)  # or the news fills the screen
        self._world = world
        self.context = msgspec.structs.replace(world.context(), session_id=self.SESSION)
        world.call(Hello())
        super().__init__(world, ["pi", "--session-id", self.SESSION, *flags], **options)
        self.shows("[Extensions]")
        self.say("@say Ready.")  # from here on the session is saved, and the model ignores what follow-ups hold
        self.shows("↑100")

    def launch(self, name, script, **parameters):
        return self._world.launch(script, name=name, context=self.context, **parameters)

    def say(self, *directives):
        self.type(f"\x1b[200~{prompt(*directives)}\x1b[201~\r")

    def open(self, command, *rows):
        self.enter(command)
        for row in rows:
            self.shows("enter open")
            self.pick(row)
            self.shows("←→ fold")

    def confirm(self, question):
        self.shows(question, "→ Cancel")
        self.press("Down", "Enter")

    def leave(self):
        """Closes the navigator from a dashboard's tree."""
        self.back("esc close")
        self.back(without=["esc close"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Shell(Screen):
    """A prompt that has `piewfctl` on its PATH, and shows how each command ended."""

    def __init__(self, world, **options):
        path = f"{PIEWFCTL.parent}:{world.env['PATH']}"
        super().__init__(world, ["bash", "--norc"], **{"columns": 100, **options}, PATH=path)

    def run(self, command):
        self.type(f'clear; {command}; echo "exit $?"\r')

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
