import assert from "node:assert/strict";
import { test } from "node:test";
import { Inbox } from "../../../client/pi/src/delivery/inbox.ts";
import { FakePi, questionNews, resultNews, summary } from "./fakes.ts";

const ACKNOWLEDGEMENT = ["session.acknowledge", { runId: "r1", seq: 7 }];
const IDLE = { mayStartTurn: true };

function open({ pi = new FakePi(), user = "unanswered" as "answered" | "unanswered" } = {}) {
  const startup = { ctx: pi.session.ctx, isFirst: false, isReady: true, promptCount: 0 };
  return { pi, inbox: new Inbox(pi.session, { askUser: async () => user }, startup) };
}

test("a result waits until Pi is idle, and is acknowledged only once Pi has saved it", async () => {
  const { pi, inbox } = open();
  await pi.notify("session.news", resultNews());
  assert.equal(pi.messages.length, 0);

  inbox.onIdle(IDLE);
  assert.equal(pi.messages[0]?.content, "Workflow review (r1) completed: 42");
  assert.deepEqual(pi.requests, []);

  pi.saveMessages();
  inbox.acknowledge();
  inbox.acknowledge();
  assert.deepEqual(pi.requests, [ACKNOWLEDGEMENT]);
});

test("news that is resent while queued, sent or saved is delivered once", async () => {
  const { pi, inbox } = open();
  await pi.notify("session.news", resultNews());
  for (const step of [() => {}, () => {}, () => pi.saveMessages()]) {
    step();
    await pi.notify("session.news", resultNews());
    inbox.onIdle(IDLE);
  }
  assert.equal(pi.messages.length, 1);
});

for (const [isSaved, redelivered, requests] of [
  [true, 0, [ACKNOWLEDGEMENT]],
  [false, 1, []],
] as const) {
  test(`after a crash, news that Pi had ${isSaved ? "saved is only acknowledged" : "not saved comes again"}`, async () => {
    const before = open();
    await before.pi.notify("session.news", resultNews());
    before.inbox.onIdle(IDLE);
    if (isSaved) before.pi.saveMessages();

    const { pi, inbox } = open({ pi: new FakePi(before.pi.entries) });
    await pi.notify("session.news", resultNews());
    inbox.onIdle(IDLE);
    assert.deepEqual([pi.messages.length, pi.requests], [redelivered, requests]);
  });
}

test("news in a tool's result is not repeated as a message", async () => {
  const { pi, inbox } = open();
  await pi.notify("session.news", resultNews());
  const news = inbox.attachToToolResult("r1", 7);
  pi.entries.push({ type: "message", message: { role: "toolResult", details: { news } } });
  inbox.turnEnded();
  inbox.onIdle(IDLE);
  assert.deepEqual([pi.messages, pi.requests, pi.entries.length], [[], [ACKNOWLEDGEMENT], 1]);
});

test("news in a result that Pi does not save, as from codemode, gets a marker entry", () => {
  const { pi, inbox } = open();
  const news = inbox.attachToToolResult("r1", 7);
  inbox.turnEnded();
  assert.deepEqual(pi.entries, [{ type: "custom", customType: "workflow-heard", data: { news } }]);
  assert.deepEqual(pi.requests, [ACKNOWLEDGEMENT]);
});

test("only the last message of a batch starts a turn, and a stopped run starts none", async () => {
  const { pi, inbox } = open();
  await pi.notify("session.news", resultNews({ runId: "a" }));
  await pi.notify("session.news", resultNews({ runId: "b" }));
  inbox.onIdle(IDLE);
  await pi.notify("session.news", resultNews({ runId: "c", state: "stopped" }));
  inbox.onIdle(IDLE);
  assert.equal(pi.messages.map(({ triggerTurn }) => triggerTurn).join(), "false,true,false");
});

test("the results of one batch share the room in the model's context", async () => {
  const { pi, inbox } = open();
  pi.ctx.getContextUsage = () => ({ tokens: 0, contextWindow: 200 });
  for (const runId of ["a", "b"]) await pi.notify("session.news", resultNews({ runId, value: "x".repeat(300) }));
  inbox.onIdle(IDLE);
  assert.match(pi.messages[0]?.content ?? "", /x{300}/);
  assert.match(pi.messages[1]?.content ?? "", /"inlined":false/);
});

test("without a UI, news waits for the next prompt", async () => {
  const { pi, inbox } = open();
  pi.ctx.hasUI = false;
  await pi.notify("session.news", resultNews());
  inbox.onIdle(IDLE);
  assert.equal(pi.messages.length, 0);
  inbox.deliver({ mayStartTurn: false });
  assert.equal(pi.messages.length, 1);
});

test("queued news is dropped if its run is resumed or deleted, or its question is answered", async () => {
  const { pi, inbox } = open();
  for (const runId of ["resumed", "deleted", "kept"]) await pi.notify("session.news", resultNews({ runId }));
  await pi.notify("session.news", questionNews());
  await pi.notify("session.progress", { tree: { run: summary({ runId: "resumed", state: "running" }) } });
  await pi.notify("session.progress", { tree: { run: summary({ runId: "kept" }) } });
  await pi.notify("session.progress", { tree: { run: summary({ state: "running" }), waitingOn: [] } });
  await pi.notify("session.deleted", { runId: "deleted" });
  inbox.onIdle(IDLE);
  assert.equal(pi.messages.map(({ content }) => content).join(), "Workflow review (kept) completed: 42");
});

test("the model gets only the questions that the user leaves unanswered", async () => {
  const delivered = [];
  for (const user of ["answered", "unanswered"] as const) {
    const { pi, inbox } = open({ user });
    await pi.notify("session.news", questionNews());
    inbox.onIdle(IDLE);
    delivered.push(pi.messages.length);
  }
  assert.deepEqual(delivered, [0, 1]);
});

test("a tool call gets its run's question, whether it asks before or after the question arrives", async () => {
  const { pi, inbox } = open();
  const early = inbox.claimQuestion("r1", pi.session.signal);
  await pi.notify("session.news", questionNews());
  const late = inbox.claimQuestion("r1", pi.session.signal);
  assert.deepEqual(await Promise.all([early, late]), [questionNews(), questionNews()]);
});

test("the backlog is complete when every run that the welcome named has reported", async () => {
  const { pi, inbox } = open();
  let isComplete = false;
  await pi.notify("session.welcome", { owed: ["a", "b"] });
  void inbox.waitForBacklog().then(() => (isComplete = true));
  await pi.notify("session.news", resultNews({ runId: "a" }));
  assert.equal(isComplete, false);
  await pi.notify("session.news", resultNews({ runId: "b" }));
  assert.equal(isComplete, true);
});
