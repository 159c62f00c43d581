// The mapping of a table with one patient or one visit a row.

import { path, request } from "../../lib/api.js";
import { namesOfType, own } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { field, select } from "../../parts/controls.js";
import { columnTable, PATIENT_ID, roleColumns } from "./columns.js";

const ROLES = {
  field: "Field to compare on",
  id: "Patient id",
  label: "Label: an outcome",
  time: "Time of the visit",
  series: "Series over the visits",
  ignore: "Leave out",
};
const NUMBERED = "No column is the patient id, so the rows will be numbered from 1.";
const REPEATED = "An id has several rows. If they are visits, say which column is their time.";
const FIRST_VISIT =
  "Fields and labels come from each patient's earliest visit. To keep all of a column's numbers, make it a series.";
const KINDS = ["numeric", "categorical", "ordinal", "boolean", "date"];
const OUTCOME =
  /^(label|class|target)$|(?<![a-z])(outcome|death|died|dead|deceased|mortality|survived|relapsed?|recurrence|readmitted)\??$/i;

export function wideMapping(page, preview) {
  const labels = namesOfType(page.dataset, "label");
  const guess = (name) =>
    PATIENT_ID.test(name) ? "id" : labels.includes(name) || OUTCOME.test(name) ? "label" : null;
  const { all, named } = roleColumns(preview, { roles: ROLES, single: ["id", "time"], guess });
  const columns = all.map((column) => ({ ...column, ...kindChoice(column) }));
  const element = html("input", { value: namesOfType(page.dataset, "structured")[0] ?? "record" });
  const name = () => element.value.trim() || "record";

  function caution() {
    const place = columns.findIndex(({ role }) => role.value === "id");
    if (place < 0) return NUMBERED;
    if (named("time").length) return FIRST_VISIT;
    const ids = preview.sample.map((row) => row[place]).filter(Boolean);
    return new Set(ids).size < ids.length && REPEATED;
  }

  /** Shows the kinds that a trial found. Gives the request that corrects them, if one is due. */
  function reconcile({ elements }) {
    const { fields, declared } = own(elements, name()) ?? {};
    const corrections = columns.flatMap((column) => column.reconcile(own(fields, column.name)));
    if (!corrections.length) return null;
    const json = {
      ...declared,
      type: "structured",
      fields: { ...declared?.fields, ...Object.fromEntries(corrections) },
    };
    return request("PUT", path`${page.path}/elements/${name()}`, {}, { json });
  }

  return {
    fields: [field("Element", element, "A name for these fields together.")],
    table: columnTable(columns, ["Kind", ({ cell }) => cell]),
    plan: () => ({
      target: path`tables/${name()}`,
      query: Object.fromEntries(
        Object.keys(ROLES)
          .slice(1)
          .map((role) => [role, named(role)]),
      ),
      caution: caution(),
      reconcile,
    }),
  };
}

function kindChoice({ name, role, examples }) {
  let isCorrected = false;
  const kind = select(KINDS, null, {
    "aria-label": `Kind of ${name}`,
    onchange: () => (isCorrected = true),
  });
  const guessed = [...examples].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const levels = html("input", {
    value: guessed.join(" < "),
    "aria-label": `Levels of ${name}, from lowest to highest`,
  });
  kind.hidden = levels.hidden = true;

  function reconcile(found) {
    if (found && !isCorrected) {
      kind.value = found.kind;
      if (found.kind === "ordinal") levels.value = found.levels.join(" < ");
    }
    kind.hidden = role.value !== "field" || !(found || isCorrected);
    levels.hidden = kind.hidden || kind.value !== "ordinal";
    const ranks = levels.hidden
      ? undefined
      : levels.value.split(" < ").map((level) => level.trim());
    const agrees = found?.kind === kind.value && (!ranks || String(ranks) === String(found.levels));
    return kind.hidden || agrees
      ? []
      : [[name, { bounds: found?.bounds, kind: kind.value, levels: ranks }]];
  }

  levels.addEventListener("change", () => (isCorrected = true));
  return { cell: html("div.tools", kind, levels), reconcile };
}
