// What sets each cluster apart from the other patients.

import { colour } from "../../charts/colours.js";
import { get, path, send } from "../../lib/api.js";
import { descending, namesOfType, own, sum } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { measured, percent, plural } from "../../lib/format.js";
import { card } from "../../parts/card.js";
import { badge } from "../../parts/figures.js";
import { abridged, patientLink, table } from "../../parts/lists.js";
import { later } from "../../parts/states.js";

const FIRST_SHOWN = 12;
const MOST_CLASSES = 3;

export function profileCards(page, clustering) {
  return later(async () => {
    const schemaOf = async (name) => [
      name,
      (await send(get(path`${page.path}/elements/${name}`))).fields,
    ];
    const fields = new Map(
      await Promise.all(namesOfType(page.dataset, "structured").map(schemaOf)),
    );
    const cards = (clusters) =>
      html(
        "div.columns",
        clusters.map((cluster) => profile(cluster, clustering, fields)),
      );
    return abridged(clustering.result.clusters, FIRST_SHOWN, cards);
  });
}

function profile({ cluster, size, medoid, labels, profile: traits }, clustering, fields) {
  const typical = (side) => (trait) =>
    valueOf(trait, trait[side], own(fields.get(trait.element), trait.feature));
  const columns = [
    [
      "What stands out",
      (trait) => [html("span.arrow", trait.effect > 0 ? "▲" : "▼"), nameOf(trait, fields)],
    ],
    ["Here", typical("inside"), "number"],
    ["Elsewhere", typical("outside"), "number"],
  ];
  const section = card(
    {
      title: `Cluster ${cluster}`,
      hint: [
        `${plural(size, "patient")}, ${percent(size / clustering.result.objects)} of all. Most typical: `,
        patientLink(medoid, { fusion: clustering.spec.fusion }),
      ],
      request: get(`${clustering.path}/assignments`, { cluster }),
    },
    labels && classShares(clustering.spec.compare_with, labels),
    traits.length
      ? table(columns, traits)
      : html("p.hint", "Nothing sets it apart by more than chance would."),
  );
  section.classList.add("banded");
  section.style.borderTopColor = colour(cluster);
  return section;
}

function classShares(label, counts) {
  const total = sum(Object.values(counts));
  const commonest = descending(Object.entries(counts), ([, members]) => members).slice(
    0,
    MOST_CLASSES,
  );
  return html(
    "div.codes",
    html("span.hint", label),
    commonest.map(([name, members]) => badge(`${name} ${percent(members / total)}`)),
  );
}

function nameOf({ element, feature }, fields) {
  if (feature === "present") return `has ${element}`;
  return fields.has(element)
    ? feature.replace("=", ": ")
    : [element, " ", html("span.hint", feature)];
}

/** The API gives an ordinal field's rank, and a date's seconds. */
function valueOf({ statistic }, value, field) {
  if (field?.kind === "date") return new Date(1000 * value).toISOString().slice(0, 10);
  if (field?.kind === "ordinal") return field.levels[Math.round(value)];
  return statistic === "share" ? percent(value) : measured(value);
}
