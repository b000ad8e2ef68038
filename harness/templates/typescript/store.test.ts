// One test for each invariant, all from one run of `deadheat check`, which must be on PATH.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";

// Flags for `deadheat check` pass through: npm test -- --engine model
const flags = ["--contract=@FLAG@", "--json", ...process.argv.slice(2)];
const args = ["check", "exec:node dist/store.js", ...flags];
const run = spawnSync("deadheat", args, { encoding: "utf8", maxBuffer: Infinity });
assert.ifError(run.error);
assert.ok(run.stdout, run.stderr);
const result = JSON.parse(run.stdout);

for (const [name, status] of Object.entries(result.invariants)) {
  const skip = status !== "held" && status !== "violated" && result.evidence[name];
  test(name, { skip }, () => {
    const finding = result.findings.find((each: { invariant: string }) => each.invariant === name);
    assert.equal(status, "held", `${finding?.summary}\n${finding?.command}`);
  });
}

// A run that was cut short breaks no invariant, and is no pass either.
test("verdict", () => assert.equal(result.verdict, "pass", result.reasons.join("\n")));
