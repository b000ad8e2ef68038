// Both contracts as one target.
import { Claims, TTL } from "./claims.js";
import { serve } from "./protocol.js";
import type { Sql } from "./sql.js";
import { Transcripts } from "./transcripts.js";

export function serveStore(sql: Sql, claims = new Claims(sql)) {
  const transcripts = new Transcripts(sql);
  const setup = async () => {
    await claims.setup();
    await transcripts.setup();
  };
  return serve(
    { setup, ...claims.operations(), ...transcripts.operations() },
    { ttl: TTL, promises: ["gapless", "any-text"] },
  );
}
