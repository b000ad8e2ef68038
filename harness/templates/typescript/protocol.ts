// deadheat's side of the conversation: one JSON request a line on stdin, one reply on stdout.
import { createInterface } from "node:readline";

/** Refused on purpose, with nothing written. Any other error counts against the store. */
export class Rejected extends Error {}

export type Operations = Record<string, (args: any) => Promise<unknown>>;

export interface Declarations {
  ttl?: number;
  waive?: string[];
  promises?: string[];
  sticky?: boolean;
  ids?: string;
}

export async function serve(operations: Operations, declared: Declarations = {}): Promise<never> {
  const describe = async () => ({ ops: Object.keys(operations), ...declared });
  for await (const line of createInterface({ input: process.stdin })) {
    const { op, args } = JSON.parse(line);
    try {
      const result = await (op === "describe" ? describe() : operations[op](args));
      console.log(JSON.stringify({ ok: result ?? null }));
    } catch (error) {
      const kind = error instanceof Rejected ? "rejected" : "failed";
      console.log(JSON.stringify({ error: { kind, message: String(error) } }));
    }
  }
  // The open connection would keep the process alive.
  process.exit(0);
}
