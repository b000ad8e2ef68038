// One test for each invariant, all from one run of `deadheat check`, and one for each replay file
// that you commit in this package. It runs under `node --test` and under vitest.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";

const { test } = await import(process.env.VITEST ? "vitest" : "node:test");
const target = "exec:node dist/store.js";
// Flags for `deadheat check` pass through: npm test -- --engine model
const flags = process.env.VITEST ? [] : process.argv.slice(2);

function deadheat(...args: string[]) {
  const options = { encoding: "utf8", maxBuffer: Infinity } as const;
  const run = spawnSync("deadheat", [...args, target, "--contract=@FLAG@"], options);
  if (run.error) {
    console.error("No deadheat command: run `pipx install .` or `uv tool install .` in its clone.");
    process.exit(2);
  }
  return run;
}

function replayFiles(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    const path = join(folder, entry.name);
    if (!entry.isDirectory()) return path.endsWith(".replay.json") ? [path] : [];
    return /^(\.|node_modules$|dist$)/.test(entry.name) ? [] : replayFiles(path);
  });
}

const run = deadheat("check", "--json", ...flags);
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

for (const file of replayFiles(".")) {
  test(file, { timeout: 600_000 }, () => {
    const replay = deadheat("replay", file);
    assert.equal(replay.status, 0, replay.stdout + replay.stderr);
  });
}
