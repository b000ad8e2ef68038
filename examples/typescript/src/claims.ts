// The claims contract. Each write is conditional on what was read, and a call whose write finds
// that changed starts again.
import type { Operations } from "./protocol.js";
import type { Sql } from "./sql.js";

export const TTL = 300;

type Caller = { message: string; handle: string };

export class Claims {
  constructor(protected sql: Sql) {}

  async setup() {
    await this.sql`
      create table claim (
        message text primary key,
        holder text not null,
        claimed_at timestamptz not null default now()
      )`;
  }

  operations(): Operations {
    return {
      claim: (args) => this.claim(args),
      release: (args) => this.release(args),
      advance: (args) => this.advance(args),
    };
  }

  async claim({ message, handle }: Caller) {
    for (;;) {
      const [seen] = await this.sql`
        select holder, claimed_at + make_interval(secs => ${TTL}) > now() as live
        from claim where message = ${message}`;
      if (!seen) {
        if (await this.insert(message, handle)) return { outcome: "claimed" };
      } else if (seen.live) {
        if (seen.holder === handle) return { outcome: "held" };
        return { outcome: "lost", holder: seen.holder };
      } else if (await this.takeOver(message, handle, seen.holder)) {
        return { outcome: "claimed", previous_holder: seen.holder === handle ? null : seen.holder };
      }
    }
  }

  async release({ message, handle }: Caller) {
    const rows = await this.sql`
      delete from claim where message = ${message} and holder = ${handle} returning 1`;
    return rows.length > 0;
  }

  /** The database's clock cannot be moved, so the claims are made older. */
  async advance({ seconds }: { seconds: number }) {
    await this.sql`update claim set claimed_at = claimed_at - make_interval(secs => ${seconds})`;
  }

  protected async insert(message: string, handle: string) {
    const rows = await this.sql`
      insert into claim values (${message}, ${handle}) on conflict do nothing returning 1`;
    return rows.length > 0;
  }

  protected async takeOver(message: string, handle: string, from: string) {
    const rows = await this.sql`
      update claim set holder = ${handle}, claimed_at = now()
      where message = ${message} and holder = ${from}
        and claimed_at + make_interval(secs => ${TTL}) <= now()
      returning 1`;
    return rows.length > 0;
  }
}
