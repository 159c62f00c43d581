// A classifier's curves, confusion matrix and scores by subspace.

import { colour } from "../../charts/colours.js";
import { frame, polyline } from "../../charts/frame.js";
import { get, send } from "../../lib/api.js";
import { sum } from "../../lib/collections.js";
import { html, svg } from "../../lib/dom.js";
import { count, percent, plural } from "../../lib/format.js";
import { card } from "../../parts/card.js";
import { legend } from "../../parts/figures.js";
import { table } from "../../parts/lists.js";
import { later } from "../../parts/states.js";

const CURVES = {
  roc: { title: "ROC", across: "False positive rate", up: "Sensitivity", diagonal: true },
  precision_recall: { title: "Precision and recall", across: "Sensitivity", up: "Precision" },
  calibration: {
    title: "Calibration",
    across: "Predicted probability",
    up: "Observed share",
    diagonal: true,
    dots: true,
  },
};
const MOST_CLASSES = 20;

export function curvesCard({ path, result: { evaluation } }) {
  const request = get(`${path}/curves`);
  const hint = `Each of ${plural(evaluation.objects, "patient")} was predicted by a model that had not seen them, in ${evaluation.folds} folds.`;
  const drawn = later(async () => {
    const curves = await send(request);
    return [
      html(
        "div.multiples",
        Object.entries(CURVES).map(([name, look]) => curve(look, Object.values(curves[name]))),
      ),
      Object.keys(curves.roc).length > 1 &&
        legend(Object.keys(curves.roc).map((name, n) => [colour(n), name])),
    ];
  });
  return card({ title: "Curves", hint, request }, drawn);
}

function curve({ title, across, up, diagonal, dots }, lines) {
  const { node, x, y } = frame({
    width: 330,
    height: 290,
    across: { range: [0, 1], title: across },
    up: { range: [0, 1], title: up },
    description: `${title}: ${up} by ${across}`,
  });
  if (diagonal) node.append(svg("line.reference", { x1: x(0), y1: y(0), x2: x(1), y2: y(1) }));
  lines.forEach((line, n) => {
    const [xs, ys] = [line.x.map(x), line.y.map(y)];
    const marks =
      dots && xs.map((cx, at) => svg("circle", { cx, cy: ys[at], r: 3, fill: colour(n) }));
    node.append(svg("g", polyline(xs, ys, { stroke: colour(n) }), marks));
  });
  return html("figure", html("figcaption", html("strong", title)), node);
}

export function confusionCard({ path, result: { evaluation } }) {
  const { confusion } = evaluation;
  const classes = Object.keys(confusion);
  if (classes.length > MOST_CLASSES) return null;
  const cell = (predicted) => (actual) => {
    const found = confusion[actual][predicted];
    const share = found / (sum(Object.values(confusion[actual])) || 1);
    const style = { background: `rgb(0 114 178 / ${0.4 * share})` };
    return html("div.tile", { style }, html("strong", count(found)), html("span", percent(share)));
  };
  const columns = [
    ["Actual", (actual) => html("strong", actual)],
    ...classes.map((predicted) => [`Called ${predicted}`, cell(predicted), "tiled"]),
  ];
  const hint = "The right answers lie on the diagonal.";
  return card({ title: "Confusion", hint, request: get(path) }, table(columns, classes));
}

export function subspacesCard({ path, result: { evaluation } }) {
  const share = (heading, key) => [heading, ([, scores]) => percent(scores[key], 1), "number"];
  const columns = [
    ["Subspace", ([name]) => html("strong", name)],
    share("Patients", "coverage"),
    share("Specialist's accuracy", "specialist_accuracy"),
    share("General tree's accuracy", "general_accuracy"),
    [
      "Answers come from",
      ([, { specialist_used }]) => (specialist_used ? "the specialist" : "the general tree"),
      "number",
    ],
  ];
  const hint =
    "Both trees are scored on the same held-out patients, since some subspaces are simply easier.";
  return card(
    { title: "By subspace", hint, request: get(path) },
    table(columns, Object.entries(evaluation.subspaces)),
  );
}
