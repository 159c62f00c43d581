// Asks for a key.

import { html } from "../lib/dom.js";
import { redraw } from "../lib/route.js";
import { session } from "../lib/session.js";
import { field, form } from "../parts/controls.js";
import { notice } from "../parts/states.js";

const WHERE =
  "Ask your administrator. On its first start, the server says where it put the admin key.";

export function signIn() {
  const key = html("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*",
    title: "A key has no spaces or accented letters.",
  });

  function submit() {
    session.begin(key.value.trim());
    redraw();
  }

  return html(
    "main.sign-in.card",
    html("h1.brand", html("img", { src: "console/icon.svg", alt: "" }), "simfuse"),
    html("p", "How alike two patients are, and how surely."),
    session.refusal && notice("error", session.refusal),
    form({ action: "Sign in", submit }, field("API key", key, WHERE)),
  );
}
