// Small helpers for lists and for objects whose keys are users' names.

/** `object[name]`, also where the name is `constructor` or the like. */
export function own(object, name) {
  return object && Object.hasOwn(object, name) ? object[name] : undefined;
}

export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

export function extent(numbers) {
  const widen = ([low, high], number) => [Math.min(low, number), Math.max(high, number)];
  return numbers.reduce(widen, [Infinity, -Infinity]);
}

export function clamp(number, low, high) {
  return Math.min(Math.max(number, low), high);
}

export function descending(items, key) {
  return [...items].sort((a, b) => key(b) - key(a));
}

export function namesOfType(dataset, type) {
  return dataset.elements.filter((element) => element.type === type).map(({ name }) => name);
}
