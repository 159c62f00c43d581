// The plane of pairs, numeric similarity across and categorical up, with two boundaries to drag.

import { clamp } from "../lib/collections.js";
import { svg, update } from "../lib/dom.js";
import { ramp } from "./colours.js";
import { frame, pointerIn } from "./frame.js";

const CORNERS = { A: [1, 1], B: [1, 0], C: [0, 0], D: [0, 1] };

/** `counts[across][up]` are by hundredths. Gives `node`, and `place`, which moves the lines. */
export function planeChart(counts, { titles, ondrag }) {
  const range = [-0.07, 1.08];
  const { node, x, y } = frame({
    width: 600,
    height: 560,
    grid: false,
    across: { range, title: titles.numeric },
    up: { range, title: titles.categorical },
    description: "Density of pairs by their numeric and categorical similarity",
  });
  const [left, right, bottom, top] = [...range.map(x), ...range.map(y)];
  const upright = boundary("upright", { y1: top, y2: bottom });
  const level = boundary("level", { x1: left, x2: right });
  const handle = svg("circle.handle", { r: 7 });
  const letters = Object.entries(CORNERS).map(([name, [across, up]]) =>
    svg("text.group", { x: across ? right - 12 : left + 16, y: up ? top + 16 : bottom - 10 }, name),
  );
  node.append(density(counts, x, y), ...letters, upright, level, handle);

  let held = [];
  const drag = (event) => {
    const point = pointerIn(node, event);
    const at = { numeric: x.invert(point.x), categorical: y.invert(point.y) };
    for (const axis of held) ondrag(axis, clamp(at[axis], 0, 1));
  };
  update(node, {
    class: "chart plane",
    onpointerdown(event) {
      const lines = { numeric: upright, categorical: level };
      const grabbed = Object.keys(lines).filter((axis) => lines[axis].contains(event.target));
      held = grabbed.length ? grabbed : Object.keys(lines);
      node.setPointerCapture(event.pointerId);
      drag(event);
    },
    onpointermove: drag,
    onlostpointercapture: () => (held = []),
  });
  return {
    node,
    place({ numeric, categorical }) {
      update(upright, { transform: `translate(${x(numeric)} 0)` });
      update(level, { transform: `translate(0 ${y(categorical)})` });
      update(handle, { cx: x(numeric), cy: y(categorical) });
    },
  };
}

function boundary(kind, ends) {
  return svg(
    `g.boundary.${kind}`,
    svg("line.grip", ends),
    svg("line.halo", ends),
    svg("line", ends),
  );
}

/** A share of few fields takes few values, so a row is drawn as tall as the gaps between rows allow. */
function density(counts, x, y) {
  const steps = counts.length - 1;
  const used = counts[0].map((_, up) => up).filter((up) => counts.some((column) => column[up] > 0));
  const gap = Math.min(4, ...used.slice(1).map((up, n) => up - used[n]));
  const [width, height] = [x(1 / steps) - x(0), y(0) - y((gap > 1 ? 0.8 * gap : 1) / steps)];
  const fullest = Math.log1p(Math.max(...counts.flat()));
  const cell = (pairs, across, up) =>
    pairs > 0 &&
    svg("rect", {
      x: x(across / steps),
      y: y(up / steps) - height,
      width,
      height,
      fill: `rgb(${ramp(0.9 * (1 - Math.log1p(pairs) / fullest))})`,
    });
  return svg(
    "g.density",
    counts.map((column, across) => column.map((pairs, up) => cell(pairs, across, up))),
  );
}
