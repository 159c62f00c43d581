// Two patients' series overlaid, as the fusion compared them.

import { frame, padded, polyline } from "../../charts/frame.js";
import { get, send } from "../../lib/api.js";
import { extent } from "../../lib/collections.js";
import { html, svg } from "../../lib/dom.js";
import { fixed } from "../../lib/format.js";
import { card } from "../../parts/card.js";
import { checkbox } from "../../parts/controls.js";
import { legend } from "../../parts/figures.js";
import { abridged } from "../../parts/lists.js";
import { later } from "../../parts/states.js";

const FIRST_SHOWN = 6;
const MOST_MARKED = 60;
const DAY = 86_400;

export function seriesCard(fusion, sides, elements) {
  const weight = ({ name }) => fusion.result.weights[name];
  const coverage = ({ name }) => fusion.result.elements[name].coverage;
  const shared = elements
    .filter(({ type, distance }) => type === "series" && distance !== null)
    .sort((a, b) => weight(b) - weight(a) || coverage(b) - coverage(a));
  if (!shared.length) return null;

  const [a, b] = sides.map(({ id }) => id);
  const request = ({ name }) => get(`${fusion.path}/alignment`, { element: name, a, b });
  const panel = (element) =>
    later(async () => charts(await send(request(element)), sides), "figure.series");
  const onchange = (event) => section.classList.toggle("matched", event.target.checked);
  const section = card(
    {
      title: "Series",
      hint: legend(sides.map(({ id, colour }) => [colour, id])),
      request: request(shared[0]),
      tools: checkbox("Join matched points", { onchange }),
    },
    abridged(shared, FIRST_SHOWN, (some) => html("div.multiples", some.map(panel))),
  );
  return section;
}

function charts(alignment, sides) {
  const { element, unit, clock, channels, distance } = alignment;
  const notes = [unit, clock === "date" && "by day from the first result"]
    .filter(Boolean)
    .join(", ");
  const chartOf = (pick) => {
    const lines = [alignment.a, alignment.b].map(({ times, values }, side) => ({
      times: times.map((time) => (clock === "date" ? time / DAY : time)),
      values: values.map(pick),
      ...sides[side],
    }));
    return overlay(element, lines, alignment.path);
  };
  return [
    html(
      "figcaption",
      html("strong", element),
      html("span.hint", notes),
      html("span.hint", `distance ${fixed(distance)}`),
    ),
    channels.length
      ? channels.map((name, n) => [html("p.hint", name), chartOf((point) => point[n])])
      : chartOf((value) => value),
  ];
}

function overlay(name, lines, matches) {
  const { node, x, y } = frame({
    width: 330,
    height: 150,
    ticks: 4,
    across: { range: padded(extent(lines.flatMap(({ times }) => times)), 0.03) },
    up: { range: padded(extent(lines.flatMap(({ values }) => values))) },
    description: `${name} of ${lines[0].id} and ${lines[1].id} over time`,
  });
  const [a, b] = lines.map(({ times, values }) => ({ xs: times.map(x), ys: values.map(y) }));
  const joins = matches.map(([i, j]) => `M${a.xs[i]},${a.ys[i]}L${b.xs[j]},${b.ys[j]}`);
  node.append(svg("path.joins", { d: joins.join("") }));
  [a, b].forEach(({ xs, ys }, side) => {
    const { colour, values } = lines[side];
    // Filled and hollow dots tell the two apart without their colours.
    const look = { r: 2.2, stroke: colour, fill: side ? "white" : colour };
    const dot = (cx, n) =>
      svg("circle", { cx, cy: ys[n], ...look }, svg("title", String(values[n])));
    node.append(
      svg("g", polyline(xs, ys, { stroke: colour }), xs.length <= MOST_MARKED && xs.map(dot)),
    );
  });
  return node;
}
