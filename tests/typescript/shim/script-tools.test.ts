import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTick } from "node:timers/promises";
import type { ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import type { Inbox } from "../../../client/pi/src/delivery/inbox.ts";
import { ScriptTools } from "../../../client/pi/src/script-tools.ts";
import { FakePi } from "./fakes.ts";

const CALL = { runId: "r1", path: "tool/1", name: "read", args: {} };
const ANSWER = ["session.answerTool", { runId: "r1", path: "tool/1", value: "contents" }];

function open() {
  const pi = new FakePi();
  const toModel: string[] = [];
  const executions: AbortSignal[] = [];
  const result = Promise.withResolvers<object>();
  const inbox = { setRequest: (text?: string) => text && toModel.push(text) } as unknown as Inbox;
  const executeTool = (_name: string, _args: object, { signal }: { signal: AbortSignal }) => {
    executions.push(signal);
    return result.promise;
  };
  const finish = async () => {
    result.resolve({ result: { content: [{ type: "text", text: "contents" }] } });
    await nextTick();
  };
  const ctx = { tools: [], executeTool } as unknown as ExtensionToolContext;
  return { pi, tools: new ScriptTools(pi.session, inbox), ctx, toModel, executions, finish };
}

test("a call that a restarted daemon requests again is answered again, but runs once", async () => {
  const { pi, tools, ctx, executions, finish } = open();
  tools.provideContext(ctx);
  await pi.notify("session.callTool", CALL);
  await finish();
  await pi.notify("session.callTool", CALL);
  assert.deepEqual([executions.length, pi.requests], [1, [ANSWER, ANSWER]]);
});

test("calls wait for a tool call's context, which the model is asked for once", async () => {
  const { pi, tools, ctx, toModel, executions } = open();
  await pi.notify("session.callTool", CALL);
  await pi.notify("session.callTool", { ...CALL, path: "tool/2" });
  assert.deepEqual([toModel.length, executions.length], [1, 0]);
  tools.provideContext(ctx);
  assert.equal(executions.length, 2);
});

test("a cancelled call is aborted and not answered", async () => {
  const { pi, tools, ctx, executions, finish } = open();
  tools.provideContext(ctx);
  await pi.notify("session.callTool", CALL);
  await pi.notify("session.cancelTool", CALL);
  await finish();
  assert.deepEqual([executions[0]?.aborted, pi.requests], [true, []]);
});
