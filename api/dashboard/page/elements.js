// Builds the page from nodes and text. Nothing here, or anywhere, turns a string into markup.

/** @typedef {Node | string | false | null} Child */

const NODE_COLOURS = 8;
/** @type {Map<string, number>} */
const colours = new Map();

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`The page has no ${kind.name} #${id}.`);
  return found;
}

/** @param {Child[]} children */
function present(children) {
  return children.flatMap((child) => (child ? [child] : []));
}

/**
 * @param {keyof HTMLElementTagNameMap} tag
 * @param {string} classes
 * @param {Child[]} children
 */
export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...present(children));
  return made;
}

/**
 * Gives `parent` these children, but keeps those that are the same as before, so that a refresh
 * spares the text that is selected and the list that is open.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function show(parent, children) {
  const wanted = present(children).map((child) =>
    typeof child === "string" ? new Text(child) : child,
  );
  const shown = [...parent.childNodes];
  wanted.forEach((child, index) => {
    const old = shown[index];
    if (!old) parent.appendChild(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) show(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  shown.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * The class that gives a node its colour, which it keeps while the page is open.
 * @param {string} name
 */
export function nodeColour(name) {
  if (!colours.has(name)) colours.set(name, colours.size % NODE_COLOURS);
  return `colour-${colours.get(name)}`;
}

/** @param {string} name */
export function nodeLabel(name) {
  return element("bdi", `node ${nodeColour(name)}`, name);
}

/**
 * A piece of a track, between two shares of its length.
 * @param {string} classes
 * @param {number} from
 * @param {number} to
 * @param {string} label
 */
export function span(classes, from, to, label = "") {
  const made = element("span", `span ${classes}`, label);
  made.style.left = `${100 * from}%`;
  made.style.width = `${100 * (to - from)}%`;
  return made;
}

/**
 * With three significant digits, or as a whole number.
 * @param {number | null} value
 */
export function figure(value) {
  if (value === null) return "–";
  return (value < 100 ? Number(value.toPrecision(3)) : Math.round(value)).toLocaleString("en");
}

/** @param {number | null} seconds */
export function duration(seconds) {
  if (seconds === null) return "–";
  return seconds < 1 ? `${figure(seconds * 1000)} ms` : `${figure(seconds)} s`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
}
