// Points on a map whose two axes have one scale.

import { extent } from "../lib/collections.js";
import { svg } from "../lib/dom.js";

const [WIDTH, HEIGHT, MARGIN] = [900, 460, 12];
const NAME_SIZE = 22;

/** `point(n)` gives the `colour`, `title` and `href` of each. */
export function scatter({ x, y, description, point }) {
  const [[left, right], [low, high]] = [extent(x), extent(y)];
  const zoom = Math.min(
    (WIDTH - 2 * MARGIN) / (right - left || 1),
    (HEIGHT - 2 * MARGIN) / (high - low || 1),
  );
  const r = x.length > 300 ? 3 : 5;
  const dot = (_, n) => {
    const { colour, title, href } = point(n);
    const cx = WIDTH / 2 + zoom * (x[n] - (left + right) / 2);
    const cy = HEIGHT / 2 - zoom * (y[n] - (low + high) / 2);
    return svg(
      "a",
      { href, tabindex: -1 },
      svg("circle", { cx, cy, r, fill: colour }, svg("title", title)),
    );
  };
  return svg(
    "svg.chart.scatter",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description },
    x.map(dot),
  );
}

/** Writes each group's name at its median, or below a name that is there, to back up colour. */
export function nameGroups(node, groupOf) {
  const members = Map.groupBy(node.querySelectorAll("circle"), (_, n) => groupOf(n));
  members.delete(null);
  const taken = [];
  for (const [name, dots] of members) {
    const median = (axis) =>
      Float64Array.from(dots, (dot) => dot.getAttribute(axis)).sort()[dots.length >> 1];
    const at = { x: median("cx"), y: median("cy") + 6 };
    while (taken.some(({ x, y }) => Math.hypot(x - at.x, y - at.y) < NAME_SIZE)) at.y += 2;
    taken.push(at);
    node.append(svg("text.group", at, name));
  }
  return node;
}
