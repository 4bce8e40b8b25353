/** The Pi that the host is tested with. `test_pi_internals.py` tries a Pi that has changed. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { VERSION } from "@earendil-works/pi-coding-agent";
import {
  checkPiInternals,
  NEWEST_TESTED_PI,
  untestedVersionWarning,
} from "../../../piewfd/harnesses/pi/extension/pi-internals.ts";

test("the newest tested Pi is the one that is installed, and passes the check", async () => {
  assert.equal(VERSION, NEWEST_TESTED_PI);
  await checkPiInternals();
});

test("only a newer Pi gets a warning, and versions are compared as numbers", () => {
  for (const version of ["1.9.0", NEWEST_TESTED_PI, `${NEWEST_TESTED_PI}-beta.1`]) {
    assert.equal(untestedVersionWarning(version), undefined);
  }
  assert.match(`${untestedVersionWarning("10.0.0")}`, /Pi 10\.0\.0 is newer/);
});
