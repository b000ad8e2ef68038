// The transcript contract. A writer holds its chat's row lock until it commits, so positions
// become visible in order.
import { type Operations, Rejected } from "./protocol.js";
import type { Sql } from "./sql.js";

type Message = { id: string; role: string };
type Finalize = { chat: string; message_id: string; expected_role: string; message: Message };

export class Transcripts {
  constructor(private sql: Sql) {}

  async setup() {
    await this.sql`create table chat (id text primary key)`;
    // The body is text because jsonb refuses NUL and lone surrogates.
    await this.sql`
      create table entry (
        chat text references chat,
        id text,
        position integer not null,
        role text not null,
        body text not null,
        primary key (chat, id),
        unique (chat, position)
      )`;
  }

  operations(): Operations {
    return {
      create_chat: async ({ chat }) => {
        await this.sql`insert into chat values (${chat}) on conflict do nothing`;
      },
      persist: ({ chat, messages }) => this.append(chat, messages),
      append_once: async ({ chat, message }) => (await this.append(chat, [message])) === 1,
      finalize: (args) => this.finalize(args),
      read: ({ chat }) => this.read(chat),
    };
  }

  /** Stores the messages whose ids are new, and says how many those were. */
  async append(chat: string, messages: Message[]): Promise<number> {
    validate(chat, messages);
    return this.sql.begin(async (sql) => {
      const locked = await sql`select 1 from chat where id = ${chat} for update`;
      if (locked.length === 0) throw new Rejected(`chat ${chat} does not exist`);
      // A statement of its own: the one that waited for the lock sees the rows from before.
      const stored = await sql`select id from entry where chat = ${chat}`;
      const ids = new Set(stored.map((row) => row.id));
      const fresh = messages.filter((message) => !ids.has(message.id));
      if (fresh.length > 0) {
        await sql`
          insert into entry
          select ${chat}, id, ${ids.size} + n, role, body from unnest(
            ${fresh.map((message) => message.id)}::text[],
            ${fresh.map((message) => message.role)}::text[],
            ${fresh.map((message) => JSON.stringify(message))}::text[]
          ) with ordinality as fresh (id, role, body, n)`;
      }
      return fresh.length;
    });
  }

  async finalize({ chat, message_id, expected_role, message }: Finalize) {
    validate(chat, [message]);
    if (message.id !== message_id || message.role !== expected_role) {
      throw new Rejected(`chat ${chat}: the body for ${message_id} has another id or role`);
    }
    const rows = await this.sql`
      update entry set body = ${JSON.stringify(message)}
      where chat = ${chat} and id = ${message_id} and role = ${expected_role} returning 1`;
    return rows.length > 0;
  }

  async read(chat: string) {
    const rows = await this.sql`
      select body, position, role from entry where chat = ${chat} order by position`;
    return rows.map(({ body, position, role }) => ({ message: JSON.parse(body), position, role }));
  }
}

/** A rejection says which message it was, and never what was in it. */
function validate(chat: string, messages: Message[]) {
  const ids = new Set<string>();
  for (const [index, message] of messages.entries()) {
    const named = [message?.id, message?.role].every((name) => name && typeof name === "string");
    if (!named || ids.has(message.id)) {
      throw new Rejected(`chat ${chat}: message ${index} needs a role and an id of its own`);
    }
    ids.add(message.id);
  }
}
