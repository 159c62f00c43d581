// A fusion's pairs as a heatmap, with the thresholds of uncertainty to drag.

import { ramp, rampKey } from "../../charts/colours.js";
import { histogram } from "../../charts/histogram.js";
import { matrixChart } from "../../charts/matrix.js";
import { get, send } from "../../lib/api.js";
import { fill, html } from "../../lib/dom.js";
import { count, fixed, percent } from "../../lib/format.js";
import { go, remember } from "../../lib/route.js";
import { card } from "../../parts/card.js";
import { field, select, slider } from "../../parts/controls.js";
import { swatch } from "../../parts/figures.js";
import { later } from "../../parts/states.js";

const SIZE = 200;
const UNCERTAIN = [238, 186, 104];
const NO_VALUE = [255, 255, 255];
const MATRICES = {
  fm: { name: "Distance", ends: ["alike", "unlike"] },
  ufm: { name: "Missing elements", ends: ["few", "many"] },
  dfm: { name: "Disagreement", ends: ["little", "much"] },
};

export function heatmapCard(page, fusion) {
  const request = get(`${fusion.path}/heatmap`, { size: SIZE, order: "similarity" });
  const hint =
    "Each cell is a pair of patients. Dark squares are groups of alike ones. Click a cell to open its pair.";
  return card(
    { title: "Heatmap", hint, request },
    later(async () => heatmap(await send(request), page, fusion)),
  );
}

function heatmap(data, page, fusion) {
  const { ids } = data;
  const pairs = Object.fromEntries(
    Object.keys(MATRICES).map((name) => [name, pairValues(data[name])]),
  );
  const limitOf = (name) => Number(page.params[name] ?? data.thresholds[name]);
  const limits = { max_ufm: limitOf("max_ufm"), max_dfm: limitOf("max_dfm") };
  const isUncertain = (row, column) =>
    data.ufm[row][column] >= limits.max_ufm || data.dfm[row][column] >= limits.max_dfm;

  const key = html("div");
  const tally = html("div");
  const readout = html(
    "div.readout",
    { "aria-live": "polite" },
    "Point at a cell to see its pair.",
  );
  const chart = matrixChart(ids.length, { onpoint, onopen });
  const options = Object.entries(MATRICES).map(([value, { name }]) => [
    value,
    `${name} (${value})`,
  ]);
  const matrix = select(options, "fm", { onchange: draw });

  function draw() {
    const [values, sorted] = [data[matrix.value], pairs[matrix.value]];
    const [low, high] = [0.01, 0.99].map((share) => sorted[Math.floor(share * sorted.length)] ?? 0);
    let uncertain = 0;
    chart.paint((row, column) => {
      const value = values[row][column];
      if (row === column || !isUncertain(row, column)) {
        return value === null ? NO_VALUE : ramp((value - low) / (high - low || 1));
      }
      uncertain += 1;
      return UNCERTAIN;
    });
    const [dark, light] = MATRICES[matrix.value].ends;
    const share = percent(uncertain / (ids.length * (ids.length - 1) || 1));
    fill(key, rampKey(`${fixed(low, 2)} ${dark}`, `${light} ${fixed(high, 2)}`));
    fill(
      tally,
      swatch(`rgb(${UNCERTAIN})`, html("strong", `${share} of these pairs are uncertain`)),
    );
  }

  function onpoint(row, column) {
    const figures = Object.keys(MATRICES).map(
      (name) => `${name} ${fixed(data[name][row][column])}`,
    );
    const verdict = isUncertain(row, column) ? " · uncertain" : "";
    fill(readout, html("strong", `${ids[row]} and ${ids[column]}`), figures.join(" · ") + verdict);
  }

  function onopen(row, column) {
    const moved = Object.entries(limits).filter(([name, value]) => value !== data.thresholds[name]);
    const other = row === column ? null : ids[column];
    remember(Object.fromEntries(moved));
    go("patients", { fusion: fusion.id, id: ids[row], other, ...Object.fromEntries(moved) });
  }

  function threshold(measure, max, name, hint) {
    const [limit, spread] = [`max_${measure}`, histogram(pairs[measure], max)];
    const onmove = (value) => {
      limits[limit] = value;
      spread.cut(value);
      draw();
    };
    spread.cut(limits[limit]);
    return slider({ name, hint, max, value: limits[limit], backdrop: spread.node, onmove }).node;
  }

  draw();
  const sample =
    ids.length < data.objects && `Showing ${ids.length} of ${count(data.objects)} patients.`;
  return html(
    "div.with-controls",
    html("div.stack", chart.node, sample && html("p.hint", sample)),
    html(
      "div.stack",
      field("Colour by", matrix),
      key,
      html("hr"),
      threshold(
        "ufm",
        1,
        "Limit on missing elements",
        "ufm: the share of elements that a pair cannot be compared on.",
      ),
      threshold(
        "dfm",
        0.5,
        "Limit on disagreement",
        "dfm: how far the elements' distances scatter.",
      ),
      tally,
      html("hr"),
      readout,
    ),
  );
}

/** The known values above the diagonal, in ascending order. */
function pairValues(matrix) {
  const values = matrix.flatMap((row, n) => row.slice(n + 1).filter((value) => value !== null));
  return Float64Array.from(values).sort();
}
