// It reads the membership before the transaction, so a handle that has just left can still win.
import { type A, Claims, serveClaims } from "./claims.ts";

class StaleMembership extends Claims {
  claim({ message, handle }: A["claim"]) {
    const take = this.db.transaction(() => this.take(message, handle));
    return this.refusal(message, handle) ?? take.immediate();
  }
}

await serveClaims(new StaleMembership());
