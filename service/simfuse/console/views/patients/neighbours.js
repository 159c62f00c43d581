// A patient's nearest patients, beside a comparison with the chosen one.

import { get, send } from "../../lib/api.js";
import { html } from "../../lib/dom.js";
import { fixed } from "../../lib/format.js";
import { remember } from "../../lib/route.js";
import { card } from "../../parts/card.js";
import { badge, bar } from "../../parts/figures.js";
import { later, load } from "../../parts/states.js";
import { comparison, typicalDistance } from "./pair.js";

const NEIGHBOURS = 10;
const MOST_LABELS = 3;

export async function nearest(study, id) {
  const { fusion, page, limits } = study;
  const request = get(`${fusion.path}/neighbors`, { object: id, k: NEIGHBOURS, ...limits });
  const { neighbors } = await send(request);
  const compared = html("div.stack");
  const choices = new Map(neighbors.map((found) => [found.id, choice(study, found, choose)]));

  function compare(other) {
    choices.forEach((button, each) => (button.ariaPressed = each === other));
    load(compared, () => comparison(study, id, other));
  }

  function choose(other) {
    remember({ other });
    compare(other);
  }

  const first = page.params.other ?? neighbors[0]?.id;
  if (first !== undefined) compare(first);
  const measure = fusion.spec.rank_by === "fm" ? "distance" : "expected distance";
  const hint = neighbors.length
    ? `By ${measure}, where 0 is the same. The tick is a typical pair's.`
    : "No other patient shares an element with this one.";
  const list = html("div.choices", [...choices.values()]);
  return html("div.beside", card({ title: "Nearest patients", hint, request }, list), compared);
}

function choice(study, found, onchoose) {
  const { id, uncertain } = found;
  const distance = found[study.fusion.spec.rank_by];
  const scale = 1.25 * typicalDistance(study.fusion) || 1;
  const outcomes = async () => (await study.labels(id)).slice(0, MOST_LABELS).join(" · ");
  return html(
    "button.choice",
    { onclick: () => onchoose(id) },
    html("strong", id),
    bar(distance / scale, fixed(distance), { mark: 1 / 1.25 }),
    html("span.about", later(outcomes, "span.hint"), uncertain && badge("uncertain", "warning")),
  );
}
