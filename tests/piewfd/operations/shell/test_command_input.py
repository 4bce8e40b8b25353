"""A command's input needs a file descriptor too. Only a test in process can leave it none: the log needs one first."""

import os
import resource
import tempfile
from types import SimpleNamespace

import anyio

from piewfd.operations.shell.invocation import CommandOptions, invoke
from piewfd.system.capture import Output


async def test_a_command_with_input_waits_for_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)  # as in a daemon that has made no temporary file yet
    env, output = {"PATH": os.defpath}, Output()
    sandbox = SimpleNamespace(is_on=False, settings=SimpleNamespace(env={}, withholds_secrets=False))
    context = SimpleNamespace(env=env, inherited_env=env.copy, sandbox=sandbox, cwd=str(tmp_path), process_tag="test")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(invoke, context, "cat", CommandOptions(input="hi", sandboxed=False), output)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            await anyio.lowlevel.checkpoint()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert output.awaits_descriptors

    assert output.text("stdout") == "hi"
