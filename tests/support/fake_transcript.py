"""The fake harness's session file, in the part of Pi's format that the daemon reads."""

import json
import uuid
from pathlib import Path

_SECTION, _RESULT = "piewf.section", "piewf.result"


def text_of(message):
    return "".join(part.get("text", "") for part in message["content"])


def calls_of(message):
    return [part for part in message["content"] if part["type"] == "toolCall"]


class Transcript:
    """A tree of entries. The model sees the branch that ends at the last one."""

    def __init__(self, file, cwd):
        self._file = Path(file)
        if not self._file.exists() or not self._file.stat().st_size:
            self._write({"type": "session", "version": 3, "id": str(uuid.uuid4()), "cwd": cwd})
        header, *entries = map(json.loads, self._file.read_text().splitlines())
        self.session_id = header["id"]
        self._entries = {entry["id"]: entry for entry in entries}
        self._leaf = entries[-1]["id"] if entries else None
        self._section = None

    def enter_section(self, section, after):
        """Go to the end of a later turn's section, which begins at the entry `after` if it is new."""
        own = _entries_of(section, self._entries.values())
        self._leaf, self._section = own[-1]["id"] if own else after, section
        assert self._leaf in self._entries, "Only the real Pi handles a damaged transcript."
        self._append({"type": "custom", "customType": _SECTION, "data": section})

    def add_message(self, role, text="", calls=(), **fields):
        content = [{"type": "text", "text": text}] if text else []
        message = {"role": role, "content": [*content, *calls], **fields}
        self._append({"type": "message", "message": message})
        return message

    def add_note(self, text):
        self._append({"type": "custom_message", "customType": "piewf.note", "content": text})

    def add_result(self, value):
        self._append({"type": "custom", "customType": _RESULT, "data": {"value": value}})

    @property
    def context(self):
        """The messages that the model is sent, earlier turns included."""
        roles, context = {"toolResult": "tool"}, []
        for entry in self._branch():
            if entry["type"] == "custom_message":
                context.append({"role": "user", "content": entry["content"]})
            elif message := entry.get("message"):
                context.append({"role": roles.get(message["role"], message["role"]), "content": text_of(message)})
        return context

    def messages(self, role):
        """List this section's messages of one role."""
        return [each["message"] for each in self._own("message") if each["message"]["role"] == role]

    @property
    def notes(self):
        return [entry["content"] for entry in self._own("custom_message")]

    @property
    def results(self):
        return [entry["data"]["value"] for entry in self._own("custom") if entry["customType"] == _RESULT]

    @property
    def last_note(self):
        """The text of the last entry, if that is a note."""
        return self._entries[self._leaf].get("content") if self._leaf else None

    @property
    def open_calls(self):
        """The tool calls that have no result yet."""
        answered = {message["toolCallId"] for message in self.messages("toolResult")}
        return [call for reply in self.messages("assistant") for call in calls_of(reply) if call["id"] not in answered]

    def mark_started(self, call):
        self._append({"type": "custom", "customType": "fake.started", "data": call["id"]})

    def was_started(self, call):
        return any(entry["data"] == call["id"] for entry in self._own("custom"))

    def _own(self, kind):
        return [entry for entry in _entries_of(self._section, self._branch()) if entry["type"] == kind]

    def _branch(self):
        branch, entry = [], self._entries.get(self._leaf)
        while entry:
            branch.append(entry)
            entry = self._entries.get(entry["parentId"])
        return branch[::-1]

    def _append(self, entry):
        entry = {**entry, "id": uuid.uuid4().hex[:8], "parentId": self._leaf}
        self._write(entry)
        self._entries[entry["id"]], self._leaf = entry, entry["id"]

    def _write(self, entry):
        with self._file.open("a") as file:
            file.write(f"{json.dumps(entry)}\n")


def _entries_of(section, entries):
    own, current = [], None
    for entry in entries:
        if entry.get("customType") == _SECTION:
            current = entry["data"]
        if current == section:
            own.append(entry)
    return own
