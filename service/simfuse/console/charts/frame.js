// Axes, and the scales that place values between them.

import { svg } from "../lib/dom.js";
import { measured } from "../lib/format.js";

/** An axis is `{ range, title }`. Gives the `node` to draw in, and the scales `x` and `y`. */
export function frame({ width, height, across, up, description, ticks = 5, grid = true }) {
  const left = up.title ? 56 : 42;
  const bottom = height - (across.title ? 42 : 22);
  const [top, right] = [8, width - 14];
  const x = scale(across.range, [left, right]);
  const y = scale(up.range, [bottom, top]);
  const node = svg(
    "svg.chart",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    roundNumbers(y.range, ticks).map((value) => [
      grid && svg("line.grid", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text.end", { x: left - 7, y: y(value) + 4 }, measured(value)),
    ]),
    roundNumbers(x.range, ticks).map((value) => [
      svg("line.axis", { x1: x(value), x2: x(value), y1: bottom, y2: bottom + 4 }),
      svg("text", { x: x(value), y: bottom + 17 }, measured(value)),
    ]),
    svg("line.axis", { x1: left, x2: right, y1: bottom, y2: bottom }),
    across.title && svg("text.title", { x: (left + right) / 2, y: height - 5 }, across.title),
    up.title &&
      svg("text.title", { transform: `translate(13 ${(top + bottom) / 2}) rotate(-90)` }, up.title),
  );
  return { node, x, y };
}

export function padded([low, high], share = 0.08) {
  const margin = (high - low) * share || Math.abs(low) * share || 1;
  return [low - margin, high + margin];
}

export function polyline(xs, ys, attributes) {
  return svg("polyline.line", {
    points: xs.map((x, n) => `${x},${ys[n]}`).join(" "),
    ...attributes,
  });
}

/** Where a pointer event lies, in the drawing's own units. */
export function pointerIn(node, event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(node.getScreenCTM().inverse());
}

function scale([low, high], [from, to]) {
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  place.range = [low, high];
  place.invert = (position) => low + ((position - from) / (to - from)) * (high - low);
  return place;
}

/** About `wanted` multiples of 1, 2 or 5 times a power of ten. */
function roundNumbers([low, high], wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.72 * rough);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, n) => (first + n) * step);
}
