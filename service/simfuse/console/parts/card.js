// A titled section of a view, which can show the request behind it.

import { curl } from "../lib/curl.js";
import { fill, html } from "../lib/dom.js";

/** `request` may be a function, where it follows the card's controls. */
export function card({ title, hint, request, tools }, ...content) {
  const call = request && apiCall(typeof request === "function" ? request : () => request);
  const section = html(
    "section.card",
    { "aria-label": title },
    html(
      "header",
      html("div.titles", html("h2", title), hint && html("div.hint", hint)),
      html("div.tools", tools, call?.toggle),
    ),
    call?.panel,
    content,
  );
  for (const event of call ? ["input", "change", "click"] : []) {
    section.addEventListener(event, call.refresh);
  }
  return section;
}

function apiCall(current) {
  const code = html("pre", { tabindex: 0 });
  const copy = html("button.small", { type: "button", onclick: copyLine }, "Copy");
  const panel = html("div.curl", { hidden: true }, code, copy);
  const toggle = html(
    "button.small.mono",
    { type: "button", title: "Show the API call", "aria-expanded": "false", onclick: flip },
    "curl",
  );

  function flip() {
    panel.hidden = !panel.hidden;
    toggle.setAttribute("aria-expanded", String(!panel.hidden));
  }

  function refresh() {
    if (panel.hidden) return;
    const lines = [current()].flat().map(curl).join("\n\n");
    if (lines === code.textContent) return;
    fill(code, lines);
    fill(copy, "Copy");
  }

  async function copyLine() {
    getSelection().selectAllChildren(code);
    // Browsers offer the clipboard over HTTPS and on localhost only.
    await navigator.clipboard?.writeText(code.textContent);
    fill(copy, navigator.clipboard ? "Copied" : "Selected");
  }

  return { toggle, panel, refresh };
}

export function pageHeader(title, intro, ...tools) {
  return html(
    "header.page",
    html("div.titles", html("h1", { tabindex: -1 }, title), intro && html("p.hint", intro)),
    html("div.tools", tools),
  );
}
