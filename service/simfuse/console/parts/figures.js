// Small displays of numbers: headline figures, bars, badges and legends.

import { clamp } from "../lib/collections.js";
import { html } from "../lib/dom.js";

/** Each item is `[name, value, note]`; false ones are left out. */
export function stats(...items) {
  const stat = ([name, value, note]) =>
    html("div", html("dt", name), html("dd.value", value), note && html("dd.hint", note));
  return html("dl.stats", items.filter(Boolean).map(stat));
}

/** `share` and `mark`, a tick to compare it with, run from 0 to 1. */
export function bar(share, text, { colour, mark } = {}) {
  const along = (part) => `${100 * clamp(part, 0, 1)}%`;
  return html(
    "span.bar",
    html(
      "span.track",
      html("span.filled", { style: { width: along(share), background: colour ?? "" } }),
      mark !== undefined && html("span.mark", { style: { left: along(mark) } }),
    ),
    html("span.figure", text),
  );
}

/** Named bars, one below the other. Each row is `[name, bar]`. */
export function ranking(rows) {
  return html(
    "div.ranking",
    rows.map(([name, drawn]) => [html("span", { title: name }, name), drawn]),
  );
}

export function badge(text, tone = "plain") {
  return html(`span.badge.${tone}`, text);
}

export function swatch(colour, text) {
  return html("span.key", html("span.swatch", { style: { background: colour } }), text);
}

export function legend(entries) {
  return html(
    "div.legend",
    entries.map(([colour, text]) => swatch(colour, text)),
  );
}
