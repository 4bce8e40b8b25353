import assert from "node:assert/strict";
import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { test } from "node:test";
import { Connection, ConnectionClosed } from "../../../client/pi/src/daemon/client.ts";

function connect() {
  const written: string[] = [];
  const stream = new Duplex({
    read() {},
    write(chunk, _, done) {
      written.push(String(chunk));
      done();
    },
  });
  const socket = Object.assign(stream, { ref: () => stream, unref: () => stream }) as unknown as Socket;
  const connection = new Connection(socket, () => {});
  return { stream, written, request: (runId = "r1") => connection.request("wait", { runId }) };
}

test("responses are matched by ID, across chunks, and are not split at U+2028", async () => {
  const { stream, request } = connect();
  const responses = Promise.all([request(), request()]);
  stream.push('{"id":2,"result":"b"}\n{"id":1,"res');
  stream.push('ult":"a\u2028a"}\n');
  assert.deepEqual(await responses, ["a\u2028a", "b"]);
});

test("a lone surrogate is replaced, but neither a pair nor text that looks like an escape", () => {
  const { written, request } = connect();
  void request("\ud83d 😀 \\ud83d");
  assert.equal(JSON.parse(written.join("")).params.runId, "\ufffd 😀 \\ud83d");
});

test("an error without an ID fails every pending request", async () => {
  const { stream, request } = connect();
  const failures = [request(), request()].map((response) => assert.rejects(response, { code: "RPC_LIMIT_EXCEEDED" }));
  stream.push('{"id":null,"error":{"data":{"code":"RPC_LIMIT_EXCEEDED","message":"Too long."}}}\n');
  await Promise.all(failures);
});

test("a closed connection fails its pending requests and later ones", async () => {
  const { stream, request } = connect();
  const pending = request();
  stream.destroy();
  await assert.rejects(pending, ConnectionClosed);
  await assert.rejects(request(), ConnectionClosed);
});
