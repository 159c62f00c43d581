// What stands in for content that is on its way, absent or refused.

import { fill, html } from "../lib/dom.js";

function loading(text = "Loading…") {
  return html("p.loading", { role: "status" }, text);
}

export function empty(title, text, action) {
  return html("div.empty", html("h2", title), html("p", text), action);
}

/** `tone` is `info`, `good`, `warning` or `error`. */
export function notice(tone, ...content) {
  return html(`div.notice.${tone}`, { role: tone === "error" ? "alert" : "status" }, content);
}

export function failure(error, retry) {
  const again = retry && html("button", { type: "button", onclick: retry }, "Try again");
  return notice("error", html("span", error.message), again);
}

const latest = new WeakMap();

/** Fills `node` with what `produce` gives, unless a later call has taken the node over. */
export async function load(node, produce, waitingText) {
  const turn = Symbol();
  latest.set(node, turn);
  node.setAttribute("aria-busy", "true");
  if (waitingText || !node.firstChild) fill(node, loading(waitingText));
  let content;
  try {
    content = await produce();
  } catch (error) {
    if (error.name === "AbortError") return;
    content = failure(error, () => load(node, produce, waitingText));
  }
  if (latest.get(node) !== turn) return;
  fill(node, content).removeAttribute("aria-busy");
}

/** A node that fills itself. */
export function later(produce, selector = "div.stack") {
  const node = html(selector);
  load(node, produce);
  return node;
}
