// A classifier: its cross-validated scores, what it leans on, and its rules.

import { get } from "../../lib/api.js";
import { namesOfType } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { count, fixed, percent, shown } from "../../lib/format.js";
import { card } from "../../parts/card.js";
import { checkbox, field, numberInput, numberOf, select } from "../../parts/controls.js";
import { badge, bar, ranking, stats } from "../../parts/figures.js";
import { abridged, paged, table } from "../../parts/lists.js";
import { resourceView } from "../../parts/resource-view.js";
import { resourceTitle } from "../../parts/resources.js";
import { empty, notice } from "../../parts/states.js";
import { FUSION, readyFusions } from "../fusions/view.js";
import { confusionCard, curvesCard, subspacesCard } from "./scores.js";

const METHODS = {
  tree: { name: "Decision tree, with rules", from: ["element"] },
  "2dss": { name: "A tree for each subspace (2DSS)", from: ["element"] },
  knn: { name: "Nearest neighbours", from: ["fusion"] },
  boosted: { name: "Boosted trees", from: ["element", "fusion"] },
  auto: { name: "The best blend (slowest)", from: ["element", "fusion"] },
};

const SIGNS = { "<=": "≤", ">=": "≥", "!=": "≠" };

const CLASSIFIER = {
  noun: "classifier",
  title: "Classifiers",
  intro: "Predict a label, and see how well that works on patients the model has not seen.",
  describe: ({ spec }) => `${spec.label} by ${spec.method}`,
  compose,
  show,
};

export function classifiersView(page) {
  return resourceView(page, CLASSIFIER);
}

async function compose(page, earlier) {
  const labels = namesOfType(page.dataset, "label");
  if (!labels.length) {
    return empty(
      "No label to predict",
      "Upload a table with an outcome column, and mark that column as a label.",
    );
  }
  const sources = [
    ...namesOfType(page.dataset, "structured").map((name) => [
      `element:${name}`,
      `The fields of ${name}`,
    ]),
    ...(await readyFusions(page)).map((fusion) => [
      `fusion:${fusion.id}`,
      `Fusion ${resourceTitle(fusion, FUSION)}`,
    ]),
  ];
  if (!sources.length)
    return empty("Nothing to learn from", "A classifier needs a structured element or a fusion.");
  const label = select(labels, earlier?.label);
  const source = select(sources, null, { onchange: offerMethods });
  const method = select([]);
  const folds = numberInput({ min: 0, max: 50, value: earlier?.folds ?? 10 });
  const sensitivity = numberInput({
    min: 0,
    max: 1,
    step: "any",
    placeholder: "none",
    value: earlier?.sensitivity,
  });
  const retrospective = checkbox("Retrospective: the data may run up to or past the outcome");
  const chosenSource = () => source.value.match(/^(\w+):(.*)/s).slice(1);

  function offerMethods() {
    const fitting = Object.entries(METHODS).filter(([, { from }]) =>
      from.includes(chosenSource()[0]),
    );
    method.replaceChildren(...select(fitting.map(([value, { name }]) => [value, name])).options);
    method.selectedIndex = 0;
  }

  offerMethods();
  return {
    fields: [
      field("Label to predict", label),
      field("Learn from", source),
      field("Method", method),
      field("Folds", folds, "Of the cross-validation; 0 skips it."),
      field("Target sensitivity", sensitivity, "With two classes: 0.8 finds 80% of the rarer one."),
    ],
    below: [retrospective],
    spec: () => ({
      label: label.value,
      method: method.value,
      ...Object.fromEntries([chosenSource()]),
      folds: numberOf(folds),
      sensitivity: numberOf(sensitivity),
      retrospective: retrospective.control.checked,
    }),
  };
}

function show(page, classifier) {
  const { evaluation, warnings } = classifier.result;
  return [
    warnings.map((text) => notice("warning", text)),
    evaluation
      ? [scores(classifier.result), curvesCard(classifier)]
      : notice("info", "This classifier was trained with no evaluation, so it has no scores."),
    html("div.columns", evaluation && confusionCard(classifier), importanceCard(classifier)),
    evaluation?.subspaces && subspacesCard(classifier),
    classifier.result.rules > 0 && rulesCard(classifier),
  ];
}

function scores({ evaluation, positive, classes, objects }) {
  const isBinary = typeof positive === "string";
  const chance = isBinary ? classes[positive] / objects : 1 / Object.keys(classes).length;
  return stats(
    ["AUROC", fixed(evaluation.auroc), "chance is 0.5"],
    ["AUPRC", fixed(evaluation.auprc), `chance is ${fixed(chance, 2)}`],
    [
      "Accuracy",
      percent(evaluation.accuracy, 1),
      `majority guess: ${percent(evaluation.majority_accuracy, 1)}`,
    ],
    isBinary && ["Sensitivity", percent(evaluation.sensitivity, 1), `in finding “${positive}”`],
    isBinary
      ? ["Specificity", percent(evaluation.specificity, 1)]
      : ["Balanced accuracy", percent(evaluation.balanced_accuracy, 1)],
    ["Brier score", fixed(evaluation.brier), "lower is better"],
  );
}

function importanceCard(classifier) {
  const hint = "The inputs with the most say in its answers.";
  return card(
    { title: "What it leans on", hint, request: get(classifier.path) },
    importances(classifier),
  );
}

function importances({ spec, result: { importance, weights } }) {
  if (!importance.length) return html("p", "Nothing: no input told the classes apart.");
  if (spec.method === "knn" && new Set(Object.values(weights)).size === 1) {
    return html("p", "Every element has the same weight in its fusion.");
  }
  const row = ({ name, share }) => [name, bar(share / importance[0].share, percent(share))];
  return abridged(importance, 6, (some) => ranking(some.map(row)));
}

function rulesCard({ path, spec, result }) {
  const [target, query] = [`${path}/rules`, { limit: 15 }];
  const condition = ({ field, op, value }) =>
    badge(`${field} ${SIGNS[op] ?? op} ${[value].flat().map(shown).join(", ")}`);
  const columns = [
    spec.method === "2dss" && ["Tree", ({ model }) => model],
    [
      "If",
      ({ conditions }) =>
        conditions.length ? html("div.codes", conditions.map(condition)) : "always",
    ],
    ["Then", ({ label }) => html("strong", label)],
    ["Confidence", ({ confidence }) => percent(confidence), "number"],
    ["Patients", ({ cases }) => count(Math.round(cases)), "number"],
  ];
  return card(
    {
      title: "Rules",
      hint: `${count(result.rules)} in all. A rule holds when all of its conditions do.`,
      request: get(target, query),
    },
    paged(target, query, (rules) => table(columns, rules)),
  );
}
