// A two-dimensional similarity space: its counts, its plane and its outliers.

import { get } from "../../lib/api.js";
import { namesOfType, sum } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { count, fixed, percent, plural } from "../../lib/format.js";
import { card } from "../../parts/card.js";
import { field, numberInput, numberOf, select } from "../../parts/controls.js";
import { stats } from "../../parts/figures.js";
import { paged, patientGrid } from "../../parts/lists.js";
import { resourceView } from "../../parts/resource-view.js";
import { empty } from "../../parts/states.js";
import { AXES, hundredths, planeCard, SUBSPACES } from "./plane.js";

const SPACE = {
  noun: "space",
  title: "Similarity space",
  intro:
    "Every pair of patients, placed by how alike their numbers and their categories are (2DSS).",
  describe: ({ spec, result }) =>
    [
      spec.element,
      result && AXES.map((axis) => fixed(hundredths(result.boundaries[axis].upper), 2)).join(" / "),
    ]
      .filter(Boolean)
      .join(", "),
  compose,
  show,
};

export function spacesView(page) {
  return resourceView(page, SPACE);
}

function compose({ dataset }, earlier) {
  const tables = namesOfType(dataset, "structured");
  if (!tables.length) {
    return empty(
      "No table of fields",
      "A space needs a structured element with both numeric and categorical fields.",
    );
  }
  const element = select(tables, earlier?.element);
  const support = numberInput({ min: 1, placeholder: "automatic" });
  return {
    fields: [
      field("Element", element),
      field("Support", support, "The partners that it takes to belong to a subspace."),
    ],
    spec: () => ({ element: element.value, support: numberOf(support) }),
  };
}

function show(page, space) {
  const { objects, support } = space.result;
  const total = sum(Object.values(objects));
  const stat = ([name, meaning]) => [
    `${name}: ${name === "C" ? "outliers" : meaning}`,
    count(objects[name]),
    `patients, ${percent(objects[name] / total, 1)} of all`,
  ];
  return [
    stats(...Object.entries(SUBSPACES).map(stat)),
    planeCard(page, space),
    outliersCard(space, support),
  ];
}

function outliersCard(space, support) {
  const [target, query] = [`${space.path}/assignments`, { subspace: "C", limit: 60 }];
  const listing = (items) =>
    items.length
      ? patientGrid(items.map(({ id }) => id))
      : html("p", "There are none at these boundaries.");
  const hint = `Patients with fewer than ${plural(support, "partner")} in each of A, B and D.`;
  return card(
    { title: "Outliers", hint, request: get(target, query) },
    paged(target, query, listing),
  );
}
