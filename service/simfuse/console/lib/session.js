// The key and what it may do. The key is kept for this tab only, and never in the address.

const STORED = "simfuse.key";

export const session = {
  /** What the server says of the key, once it has accepted it. */
  caller: null,
  /** Why the last key was dropped, if the user did not sign out. */
  refusal: null,

  get key() {
    return sessionStorage.getItem(STORED);
  },

  get mayWrite() {
    return this.caller.scope !== "read";
  },

  begin(key) {
    sessionStorage.setItem(STORED, key);
    this.caller = null;
  },

  end(refusal = null) {
    sessionStorage.removeItem(STORED);
    this.refusal = refusal;
    this.caller = null;
  },
};

/** Signs in from a link that ends in `#key=KEY`. */
export function takeKeyFromAddress() {
  const [, key] = location.hash.match(/^#key=(.*)/) ?? [];
  if (key === undefined) return;
  history.replaceState(null, "", location.pathname);
  session.begin(new URLSearchParams(`key=${key.replaceAll("+", "%2B")}`).get("key"));
}
