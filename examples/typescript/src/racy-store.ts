// The same store with one race. It is right for one caller, so no unit test would notice.
import postgres from "postgres";
import { Claims } from "./claims.js";
import { serveStore } from "./serve.js";

class RacyClaims extends Claims {
  /** Trusts that the claim is still the expired one that it read a moment ago. */
  protected override async takeOver(message: string, handle: string) {
    const rows = await this.sql`
      update claim set holder = ${handle}, claimed_at = now()
      where message = ${message} returning 1`;
    return rows.length > 0;
  }
}

const sql = postgres(process.env.DATABASE_URL!);
await serveStore(sql, new RacyClaims(sql));
