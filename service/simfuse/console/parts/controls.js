// Labelled inputs.

import { fill, html } from "../lib/dom.js";
import { fixed } from "../lib/format.js";
import { failure } from "./states.js";

export function field(name, control, hint) {
  return html("label.field", html("span.name", name), control, hint && html("span.hint", hint));
}

/** Each option is a text, or `[value, text]`. */
export function select(options, chosen, attributes = {}) {
  const option = (entry) => {
    const [value, text] = Array.isArray(entry) ? entry : [entry, entry];
    return html("option", { value, selected: value === chosen }, text);
  };
  return html("select", attributes, options.map(option));
}

export function checkbox(text, attributes) {
  return html("label.check", html("input", { type: "checkbox", ...attributes }), text);
}

export function numberInput(attributes) {
  return html("input", { type: "number", ...attributes });
}

/** An input's number, or undefined when it is blank, which leaves it out of a JSON body. */
export function numberOf(input) {
  return input.value === "" ? undefined : Number(input.value);
}

/** From 0 to `max`. Gives `node`, and `set` to move it as the user would. */
export function slider({ name, hint, value, max = 1, step = 0.01, backdrop, onmove }) {
  const places = Math.round(-Math.log10(step));
  const output = html("output", fixed(value, places));
  const input = html("input", { type: "range", min: 0, max, step, value, "aria-label": name });
  input.addEventListener("input", () => {
    fill(output, fixed(input.valueAsNumber, places));
    onmove(input.valueAsNumber);
  });
  return {
    node: html(
      "div.field",
      html("span.name", name, output),
      backdrop,
      input,
      hint && html("span.hint", hint),
    ),
    set(next) {
      input.value = next;
      input.dispatchEvent(new Event("input", { bubbles: true }));
    },
  };
}

/** A form that is sent once at a time, and says why if it fails. */
export function form({ action, submit, beside }, ...content) {
  const button = html("button.primary", action);
  const outcome = html("div.outcome");

  async function onsubmit(event) {
    event.preventDefault();
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      fill(outcome);
      await submit();
    } catch (error) {
      fill(outcome, failure(error));
    }
    button.ariaBusy = null;
  }

  return html("form.stack", { onsubmit }, content, outcome, html("div.tools", button, beside));
}
