// The spread of some values, drawn above the slider that cuts them.

import { svg, update } from "../lib/dom.js";

const BINS = 50;

/** Gives `node`, and `cut(value)`, which marks the bars from that value up. */
export function histogram(values, max) {
  const counts = new Array(BINS).fill(0);
  for (const value of values) counts[Math.min(BINS - 1, Math.floor((BINS * value) / max))] += 1;
  const tallest = Math.max(1, ...counts);
  const bars = counts.map((count, x) =>
    svg("rect", { x, width: 0.85, y: 1 - count / tallest, height: count / tallest }),
  );
  const attributes = {
    viewBox: `0 0 ${BINS} 1`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  return {
    node: svg("svg.histogram", attributes, bars),
    cut(value) {
      bars.forEach((bar, n) =>
        update(bar, { class: ((n + 0.5) * max) / BINS >= value && "beyond" }),
      );
    },
  };
}
