// Tables, lists that unfold, and links to patients.

import { get, send } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { link } from "../lib/route.js";
import { load } from "./states.js";

/** Each column is `[heading, cell(item), class]`; false ones are left out. */
export function table(columns, items) {
  const kept = columns.filter(Boolean);
  const heading = ([name, , kind]) => html("th", { scope: "col", class: kind }, name);
  const row = (item) =>
    html(
      "tr",
      kept.map(([, cell, kind]) => html("td", { class: kind }, cell(item))),
    );
  return html(
    "div.scroll",
    html("table", html("thead", html("tr", kept.map(heading))), html("tbody", items.map(row))),
  );
}

/** Shows the first `most` items, and the rest on request. */
export function abridged(items, most, render) {
  if (items.length <= most + 2) return render(items);
  const node = html(
    "div.stack",
    render(items.slice(0, most)),
    moreButton(`Show all ${items.length}`, showAll),
  );

  function showAll() {
    node.replaceChildren(render(items));
  }

  return node;
}

/** A list of the API, a page more at each request. */
export function paged(target, query, render) {
  const node = html("div.stack");
  const extend = (items, cursor) =>
    load(node, async () => {
      const page = await send(get(target, { ...query, cursor }));
      const all = [...items, ...page.items];
      return [render(all), page.next && moreButton("Show more", () => extend(all, page.next))];
    });
  extend([], null);
  return node;
}

function moreButton(text, onclick) {
  return html("button.small.more", { type: "button", onclick }, text);
}

export function patientLink(id, params) {
  return html("a", { href: link("patients", { ...params, id }) }, id);
}

export function patientGrid(ids) {
  return html(
    "div.directory",
    ids.map((id) => patientLink(id)),
  );
}
