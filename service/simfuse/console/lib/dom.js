// Builds the page. A string always becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** `html("a.quiet", { href, onclick }, "text", [more])`. Attributes may be left out. */
export function html(selector, ...content) {
  return build((tag) => document.createElement(tag), selector, content);
}

export function svg(selector, ...content) {
  return build((tag) => document.createElementNS(SVG, tag), selector, content);
}

/** Replaces the children. Lists are flattened; null, undefined and false are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return node;
}

export function update(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.replace(/^on/, ""), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
    else node.removeAttribute(name);
  }
  return node;
}

function build(create, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  if (classes.length) node.classList.add(...classes);
  if (content[0]?.constructor === Object) update(node, content.shift());
  return fill(node, content);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
