// Requests to the public API. A request is a plain value, so it can be sent or shown as curl.

import { queryString, redraw } from "./route.js";
import { session } from "./session.js";

const REFUSED_KEY = "The server does not accept this key. It may have expired or been revoked.";

let reads = new AbortController();

/** path`${base}/objects/${id}`: all values but a leading one are percent-encoded. */
export function path(texts, ...values) {
  const encoded = values.map((value, n) =>
    n === 0 && !texts[0] ? value : encodeURIComponent(value),
  );
  return String.raw({ raw: texts }, ...encoded);
}

/** `body` is `{ json }`, or `{ file, headers }`. */
export function request(method, target, query = {}, body = {}) {
  const url = new URL(target + queryString(query), document.baseURI).href;
  const headers = body.json ? { "Content-Type": "application/json" } : {};
  return { method, url, headers, ...body };
}

export function get(target, query) {
  return request("GET", target, query);
}

/** Gives the answer's JSON, or else its bytes. Throws the problem, as an error's `cause`. */
export async function send({ method, url, headers, json, file }) {
  const signal = method === "GET" ? reads.signal : null;
  const response = await fetch(url, {
    method,
    signal,
    cache: "no-store",
    headers: { Authorization: `Bearer ${session.key}`, ...headers },
    body: json ? JSON.stringify(json) : file,
  }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  const isJson = response.status !== 204 && response.headers.get("Content-Type")?.includes("json");
  const content = await (isJson ? response.json() : response.blob());
  if (response.ok) return content;
  if (response.status === 401) {
    session.end(REFUSED_KEY);
    redraw();
  }
  throw new Error(content.detail ?? `The server answered ${response.status}.`, { cause: content });
}

/** The items of all pages of a list. */
export async function everything(target) {
  const items = [];
  let cursor = null;
  do {
    const page = await send(get(target, { limit: 100, cursor }));
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/** Stops the reads of the view that is being left. Writes are left to finish. */
export function abandonReads() {
  reads.abort();
  reads = new AbortController();
}
