// Its release has no transaction, so it can delete a claim that another has taken since it looked.
import { type A, Claims, serveClaims } from "./claims.ts";

class BareRelease extends Claims {
  release({ message, handle }: A["release"]) {
    return this.free(message, handle);
  }
}

await serveClaims(new BareRelease());
