/// <reference lib="dom" />

export type * from "../../../../client/pi/src/protocol.ts";

/** What a budget can limit. */
export type Dimension = Exclude<keyof import("../../../../client/pi/src/protocol.ts").Usage, "cache">;
