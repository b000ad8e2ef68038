// deadheat's side of the conversation: one JSON request a line on stdin, one reply on stdout.
import { createInterface } from "node:readline";

/** The words on the command line are the opt-in invariants to promise. */
export async function serve(operations, declared) {
  const description = { ops: Object.keys(operations), promises: process.argv.slice(2), ...declared };
  for await (const line of createInterface({ input: process.stdin })) {
    const { op, args } = JSON.parse(line);
    try {
      const result = op === "describe" ? description : await operations[op](args);
      console.log(JSON.stringify({ ok: result ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ error: { kind: "failed", message: String(error) } }));
    }
  }
  // The open connections would keep the process alive.
  process.exit(0);
}
