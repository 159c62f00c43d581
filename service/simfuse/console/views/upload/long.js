// The mapping of a table with one value a row.

import { html } from "../../lib/dom.js";
import { field, select } from "../../parts/controls.js";
import { columnTable, PATIENT_ID, roleColumns } from "./columns.js";

const ROLES = {
  ignore: "Leave out",
  object: "Patient id",
  element: "What was measured",
  field: "Field name, or time",
  value: "Value",
  unit: "Unit",
  type: "Type of the element",
  ref: "The row's own id",
  channel: "Channel",
  time: "Time of a field",
};
const PARAMETERS = Object.keys(ROLES).slice(1);
const USUAL_NAMES = {
  object: PATIENT_ID,
  element: /^(element|itemid|test|code|parameter|variable|analyte)$/i,
  field: /^(field|(chart|date)?time|date|day)$/i,
  value: /^(value|valuenum|numeric_value|result)$/i,
  unit: /^(units?|valueuom)$/i,
};
const TYPES = ["series", "structured", "text", "set", "vector", "label"];

export function isLong({ columns }) {
  return [USUAL_NAMES.element, USUAL_NAMES.value].every((usual) =>
    columns.some((name) => usual.test(name)),
  );
}

export function longMapping(page, preview) {
  const exact = preview.columns
    .map((name) => name.toLowerCase())
    .filter((name) => PARAMETERS.includes(name));
  const usual = (name) =>
    Object.keys(USUAL_NAMES).find((role) => !exact.includes(role) && USUAL_NAMES[role].test(name));
  const guess = (name) => (exact.includes(name.toLowerCase()) ? name.toLowerCase() : usual(name));
  const { all, named } = roleColumns(preview, { roles: ROLES, single: PARAMETERS, guess });
  const element = html("input", { placeholder: "from its column" });
  const type = select([["", "Tell from the file"], ...TYPES]);

  function source(parameter) {
    const typed = { element: element.value.trim(), type: type.value }[parameter];
    if (typed) return `=${typed.replace(/[{}]/g, "$&$&")}`;
    const [column] = named(parameter);
    if (column === parameter) return null;
    // The server would take a column of the parameter's own name unasked.
    return column ?? (exact.includes(parameter) ? "=" : null);
  }

  return {
    fields: [
      field("Element", element, "A name, if all rows are of one element."),
      field("Type", type),
    ],
    table: columnTable(all),
    plan: () => ({
      target: "tuples",
      query: Object.fromEntries(PARAMETERS.map((name) => [name, source(name)])),
    }),
  };
}
