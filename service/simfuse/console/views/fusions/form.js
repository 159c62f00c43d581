// The choices of a new fusion, starting from those of the one that was open.

import { namesOfType, own } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { checkbox, field, numberInput, numberOf, select } from "../../parts/controls.js";

const PRESETS = [
  ["robust", "Robust (recommended)"],
  ["paper", "As in the paper"],
];
const KEEP =
  "Also keep what only the API can set: the earlier fusion's choice of patients and elements, and its options";
const WEIGHTS_HINT =
  "By default an element weighs the share of patients who have it, or 1 as in the paper. 0 leaves it out.";
const UNSHOWN = ["elements", "only", "objects"];
const OF_A_PRESET = [
  "dtw_length",
  "scale",
  "fences",
  "rank_by",
  "thresholds",
  "missing_fill",
  "default_weight",
  "transform",
  "codes",
  "negation",
  "date_fields",
];

export function composeFusion({ dataset }, earlier) {
  const preset = select(PRESETS, earlier?.preset);
  const learnable = namesOfType(dataset, "label").map((name) => [name, `Learn from ${name}`]);
  const learn = select([["", "Set them below"], ...learnable], earlier?.learn_weights, {
    onchange: reveal,
  });
  const coverage = numberInput({
    min: 0,
    max: 1,
    step: "any",
    placeholder: 0,
    value: earlier?.min_coverage || null,
  });
  const keep = earlier && checkbox(KEEP);
  const time = timeWindow(earlier?.time);
  const names = dataset.elements.filter(({ type }) => type !== "label").map(({ name }) => name);
  const weights = names.map((name) => {
    const weight = own(earlier?.weights, name);
    const value = weight === 1 && earlier.default_weight === "equal" ? undefined : weight;
    return [name, numberInput({ value, min: 0, step: "any", placeholder: "default" })];
  });
  const grid = html(
    "fieldset",
    html("legend", "Weights ", html("span.hint", WEIGHTS_HINT)),
    html(
      "div.weights",
      weights.map(([name, input]) => html("label", html("span", { title: name }, name), input)),
    ),
  );

  function reveal() {
    grid.hidden = grid.disabled = learn.value !== "";
  }

  function spec() {
    const set = weights
      .map(([name, input]) => [name, numberOf(input)])
      .filter(([, weight]) => weight !== undefined);
    const unshown = [...UNSHOWN, ...(preset.value === earlier?.preset ? OF_A_PRESET : [])];
    const kept = keep?.control.checked ? unshown : [];
    return {
      ...Object.fromEntries(kept.map((name) => [name, earlier?.[name] ?? undefined])),
      preset: preset.value,
      learn_weights: learn.value || undefined,
      weights: set.length && !learn.value ? Object.fromEntries(set) : undefined,
      min_coverage: numberOf(coverage),
      time: time.spec(),
    };
  }

  reveal();
  const fields = [
    field("Preset", preset, "Robust withstands typos and sparse records."),
    field("Source of weights", learn, "Learned weights favour what predicts a label."),
    field("Least coverage", coverage, "0.5 leaves out what under half of the patients have."),
  ];
  return { fields, below: [grid, time.node, keep], spec };
}

function timeWindow(earlier) {
  const [from, to, index] = ["from", "to", "index"].map((name) =>
    html("input", { value: earlier?.[name] }),
  );
  const bound = ({ value }) =>
    value.trim() === "" ? undefined : Number.isNaN(Number(value)) ? value.trim() : Number(value);
  return {
    node: html(
      "details",
      { open: Boolean(earlier) },
      html("summary", "Time window"),
      html(
        "div.fields",
        field("From", from, "A number, or with an index a duration: PT0H."),
        field("To", to, "What comes later is cut off: 365, or PT48H."),
        field("Index date", index, "Where times are dates: admission.admittime."),
      ),
    ),
    spec() {
      const given = { from: bound(from), to: bound(to), index: index.value.trim() || undefined };
      const isSet = Object.values(given).some((value) => value !== undefined);
      return isSet ? { ...earlier, ...given } : undefined;
    },
  };
}
