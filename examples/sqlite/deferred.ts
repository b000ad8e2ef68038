// A deferred transaction reads first. If another commits before it writes, it fails at once.
import { type A, Claims, serveClaims } from "./claims.ts";

class Deferred extends Claims {
  claim({ message, handle }: A["claim"]) {
    return this.db.transaction(() => this.refusal(message, handle) ?? this.take(message, handle))();
  }
}

await serveClaims(new Deferred());
