// deadheat's side of the conversation: one JSON request a line on stdin, one reply on stdout.
import { createInterface } from "node:readline";

/** Refused on purpose, with nothing written. Any other error counts against the store. */
export class Rejected extends Error {}

export type Message = { id: string; role: string; [key: string]: unknown };

/** The built-in operations' arguments. `MessageId` is whatever your `post` and `dm` return. */
export interface Arguments<MessageId = string> {
  claim: { message: MessageId; handle: string };
  release: { message: MessageId; handle: string };
  advance: { seconds: number };
  post: { room: string; author: string; text: string };
  join: { room: string; handle: string };
  leave: { room: string; handle: string };
  dm: { author: string; to: string; text: string };
  inbox: { handle: string };

  create_chat: { chat: string };
  persist: { chat: string; messages: Message[] };
  read: { chat: string };
  append_once: { chat: string; message: Message };
  finalize: { chat: string; message_id: string; expected_role: string; message: Message };
  persist_turn: { chat: string; messages: Message[]; finalize_ids: string[] };
  count_user_messages: { chat: string };
  next_position: { chat: string };
}

/** For a contract of your own, give its operations' arguments as `A`. */
export type Operations<A = Arguments> = { setup?: () => unknown } & {
  [Op in keyof A]?: (args: A[Op]) => unknown;
};

export interface Declarations {
  /** By default, only "postgres". */
  databases?: ("postgres" | "sqlite")[];
  ttl?: number;
  waive?: string[];
  promises?: string[];
  sticky?: boolean;
  ids?: string;
}

/** The driver's code, such as SQLITE_BUSY_SNAPSHOT, often says more than its message. */
function textOf(error: any): string {
  const code = error?.code ?? error?.cause?.code;
  return code ? `${error} (${code})` : String(error);
}

export async function serve<A = Arguments>(
  operations: NoInfer<Operations<A>>,
  declared: Declarations = {},
): Promise<never> {
  const describe = () => ({ ops: Object.keys(operations), ...declared });
  for await (const line of createInterface({ input: process.stdin })) {
    const { op, args } = JSON.parse(line);
    try {
      const result = await (op === "describe" ? describe() : (operations as any)[op](args));
      console.log(JSON.stringify({ ok: result ?? null }));
    } catch (error) {
      const kind = error instanceof Rejected ? "rejected" : "failed";
      console.log(JSON.stringify({ error: { kind, message: textOf(error) } }));
    }
  }
  // The open connection would keep the process alive.
  process.exit(0);
}
