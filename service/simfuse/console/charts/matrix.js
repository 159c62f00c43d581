// A matrix of pairs with a cursor, which the pointer or the arrow keys move.

import { clamp } from "../lib/collections.js";
import { html } from "../lib/dom.js";

const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const DESCRIPTION =
  "Heatmap of pairs. Arrow keys choose a pair, ten at a time with Shift; Enter opens it.";

/** `onpoint` and `onopen` get a row and a column. */
export function matrixChart(size, { onpoint, onopen }) {
  const canvas = html("canvas.cells");
  const cursor = html("span.cursor", { hidden: true });
  let at = [0, Math.min(1, size - 1)];

  function moveTo(...cell) {
    at = cell.map((place) => clamp(Math.floor(place), 0, size - 1));
    const [top, left, side] = [at[0] + 0.5, at[1] + 0.5, 1].map((n) => `${(100 * n) / size}%`);
    Object.assign(cursor.style, { top, left, width: side, height: side });
    cursor.hidden = false;
    onpoint(...at);
  }

  function onpointermove({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    moveTo((size * (clientY - box.top)) / box.height, (size * (clientX - box.left)) / box.width);
  }

  function onclick(event) {
    onpointermove(event);
    onopen(...at);
  }

  function onkeydown(event) {
    if (event.key === "Enter") onopen(...at);
    if (!STEPS[event.key]) return;
    event.preventDefault();
    moveTo(...at.map((place, axis) => place + STEPS[event.key][axis] * (event.shiftKey ? 10 : 1)));
  }

  const handlers = { onpointermove, onclick, onkeydown, onfocus: () => moveTo(...at) };
  const attributes = { tabindex: 0, role: "application", "aria-label": DESCRIPTION, ...handlers };
  return {
    node: html("div.matrix", attributes, canvas, cursor),
    paint: (colourAt) => paint(canvas, size, colourAt),
  };
}

/** `colourAt(row, column)` gives red, green and blue. */
function paint(canvas, size, colourAt) {
  const image = new ImageData(size, size);
  for (let row = 0, at = 0; row < size; row++) {
    for (let column = 0; column < size; column++, at += 4) {
      const [red, green, blue] = colourAt(row, column);
      image.data[at] = red;
      image.data[at + 1] = green;
      image.data[at + 2] = blue;
      image.data[at + 3] = 255;
    }
  }
  Object.assign(canvas, { width: size, height: size });
  canvas.getContext("2d").putImageData(image, 0, 0);
}
