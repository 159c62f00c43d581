// A file's columns, each with its first values and a choice of role.

import { html } from "../../lib/dom.js";
import { select } from "../../parts/controls.js";
import { table } from "../../parts/lists.js";

const NAMELESS = "a column with no name";

export const PATIENT_ID =
  /^(id|object|mrn|patient|subject|(hospital|nhs)[ _-]?(no|number)|(pat|pt|study|.*(patient|subject|person|participant|record))[ _.-]?(id|no|nr|number|#))\.?$/i;

/**
 * `roles` maps each role to its text. One in `single` belongs to one column at most, and the
 * column that loses it gets the first role. A column with no name can only have the role `ignore`.
 */
export function roleColumns({ columns, sample }, { roles, single, guess }) {
  const [fallback] = Object.keys(roles);
  const taken = new Set();
  const all = columns.map((name, place) => {
    let guessed = name ? (guess(name) ?? fallback) : "ignore";
    if (single.includes(guessed) && taken.has(guessed)) guessed = fallback;
    taken.add(guessed);
    const attributes = {
      "aria-label": `Role of ${name || NAMELESS}`,
      disabled: !name,
      onchange: takeOver,
    };
    const examples = [...new Set(sample.map((row) => row[place]).filter(Boolean))];
    return { name, role: select(Object.entries(roles), guessed, attributes), examples };
  });

  function takeOver({ target }) {
    if (!single.includes(target.value)) return;
    for (const { role } of all)
      if (role !== target && role.value === target.value) role.value = fallback;
  }

  return {
    all,
    named: (wanted) => all.filter(({ role }) => role.value === wanted).map(({ name }) => name),
  };
}

export function columnTable(all, ...more) {
  const columns = [
    ["Column", ({ name }) => (name ? html("strong", name) : html("span.hint", NAMELESS))],
    ["First values", ({ examples }) => examples.join(" · "), "examples"],
    ["Use as", ({ role }) => role],
    ...more,
  ];
  return html("div.mapping", table(columns, all));
}
