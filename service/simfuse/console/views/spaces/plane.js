// The plane of a space's pairs, whose counts follow its boundaries as they are dragged.

import { rampKey } from "../../charts/colours.js";
import { planeChart } from "../../charts/plane.js";
import { get, send } from "../../lib/api.js";
import { sum } from "../../lib/collections.js";
import { fill, html } from "../../lib/dom.js";
import { count, percent } from "../../lib/format.js";
import { session } from "../../lib/session.js";
import { card } from "../../parts/card.js";
import { form, slider } from "../../parts/controls.js";
import { table } from "../../parts/lists.js";
import { creationRequest, start } from "../../parts/resource-view.js";
import { later } from "../../parts/states.js";

export const SUBSPACES = {
  A: "alike in both",
  B: "alike in numbers",
  D: "alike in categories",
  C: "alike in neither",
};
export const AXES = ["numeric", "categorical"];

export function planeCard(page, space) {
  const request = get(`${space.path}/density`);
  const boundaries = { ...space.result.boundaries };
  const spec = () => ({ ...space.spec, boundaries });
  const recount =
    session.mayWrite &&
    form({ action: "Recount the patients", submit: () => start(page, "space", spec()) });
  return card(
    {
      title: "Plane of pairs",
      hint: "Drag the boundaries and the counts follow. A patient joins a subspace by having enough pairs in it.",
      request: () => [request, creationRequest(page, "space", spec())],
    },
    later(async () => plane(await send(request), space, boundaries, recount)),
  );
}

function plane(density, { spec, result }, boundaries, recount) {
  const at = Object.fromEntries(AXES.map((axis) => [axis, boundaries[axis].upper]));
  const nameOf = (axis) =>
    spec.axes ? `Similarity in ${spec.axes[axis].join(", ")}` : `Similarity of ${axis} fields`;
  const titles = Object.fromEntries(AXES.map((axis) => [axis, nameOf(axis)]));
  const chart = planeChart(density.counts, {
    titles,
    ondrag: (axis, value) => sliders[axis].set(value),
  });
  const tally = html("div.stack", pairTable(result.pairs));
  const control = (axis) =>
    slider({
      name: `${axis === "numeric" ? "Numeric" : "Categorical"} boundary`,
      value: hundredths(at[axis]),
      onmove(value) {
        at[axis] = value;
        // The density is by hundredths, so both boundaries go there to keep its counts exact.
        for (const each of AXES) boundaries[each] = at[each] = hundredths(at[each]);
        chart.place(at);
        fill(tally, pairTable(countPairs(density, at)), recount);
      },
    });
  const sliders = Object.fromEntries(AXES.map((axis) => [axis, control(axis)]));
  chart.place(at);
  return html(
    "div.with-controls",
    chart.node,
    html(
      "div.stack",
      rampKey("many pairs", "few"),
      html("hr"),
      AXES.map((axis) => sliders[axis].node),
      tally,
    ),
  );
}

/** Rounds down, so that the pairs which lie right on a boundary stay above it. */
export function hundredths(similarity) {
  return Math.floor(100 * similarity + 1e-9) / 100;
}

/** A pair with no value on an axis is low on it. */
function countPairs({ counts, null_sn, null_sc, null_both }, at) {
  const [across, up] = AXES.map((axis) => Math.round(at[axis] * (counts.length - 1)));
  const pairs = { A: 0, B: 0, C: null_both, D: 0 };
  const add = (numeric, categorical, found) => {
    const [high, low] = categorical >= up ? "AD" : "BC";
    pairs[numeric >= across ? high : low] += found;
  };
  counts.forEach((column, numeric) =>
    column.forEach((found, categorical) => add(numeric, categorical, found)),
  );
  null_sn.forEach((found, categorical) => add(-1, categorical, found));
  null_sc.forEach((found, numeric) => add(numeric, -1, found));
  return pairs;
}

function pairTable(pairs) {
  const total = sum(Object.values(pairs));
  const names = [...Object.keys(SUBSPACES), ...(pairs.between ? ["between"] : [])];
  const columns = [
    ["Subspace", (name) => [html("strong", name), " ", html("span.hint", SUBSPACES[name])]],
    ["Pairs", (name) => count(pairs[name]), "number"],
    ["Share", (name) => percent(pairs[name] / total, 1), "number"],
  ];
  return table(columns, names);
}
