// The choice of dataset and view.

import { html } from "./lib/dom.js";
import { go, link, redraw } from "./lib/route.js";
import { session } from "./lib/session.js";
import { select } from "./parts/controls.js";
import { VIEWS } from "./views/index.js";

export function sidebar({ view, params }, datasets) {
  const names = datasets.map(({ name }) => name);
  const home = link("", { dataset: null, fusion: null });
  const item = ([name, { title, writes }]) =>
    (session.mayWrite || !writes) &&
    html("a", { href: link(name), "aria-current": name === view && "page" }, title);
  return [
    html("a.brand", { href: home }, html("img", { src: "console/icon.svg", alt: "" }), "simfuse"),
    names.includes(params.dataset) && [
      select(names, params.dataset, {
        "aria-label": "Dataset",
        onchange: (event) => go("data", { dataset: event.target.value, fusion: null }),
      }),
      html("nav", { "aria-label": "Views" }, [...VIEWS].map(item)),
    ],
    html(
      "nav.minor",
      { "aria-label": "Service" },
      html("a", { href: home }, "All datasets"),
      html("a", { href: "docs" }, "API reference"),
      html("button", { onclick: signOut }, "Sign out"),
    ),
  ];
}

function signOut() {
  session.end();
  history.replaceState(null, "", location.pathname);
  redraw();
}
