// What the page keeps in its address, so that a reload or a copied link shows the same. The fragment is
// the view's name and then a query, as in #hbm?theme=dark&kind=tensor&id=x. It never reaches the server.

/** @typedef {"view" | "theme" | "run" | "kind" | "id" | "source" | "detail" | "level" | "group"} Field */

function parse() {
  const [view, query] = location.hash.slice(1).split("?");
  const fields = new URLSearchParams(query);
  fields.set("view", view);
  return fields;
}

let fields = parse();
let writing = 0;

/** @type {(name: Field) => string} */
export const recalled = (name) => fields.get(name) ?? "";

function write() {
  const query = new URLSearchParams(fields);
  query.delete("view");
  history.replaceState(null, "", `#${recalled("view")}${query.size > 0 ? "?" : ""}${query}`);
}

/** Browsers refuse an address that changes too often, as it would under a held key. */
const PAUSE_MS = 200;

/**
 * Changes some fields. An empty one is left out.
 * @param {Partial<Record<Field, string | number>>} changes
 */
export function remember(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) fields.set(name, String(value));
    else fields.delete(name);
  }
  if (writing) return;
  write();
  writing = setTimeout(() => {
    writing = 0;
    write();
  }, PAUSE_MS);
}

/** @param {() => void} listener is called when the user has changed the address */
export function onAddress(listener) {
  addEventListener("hashchange", () => {
    fields = parse();
    listener();
  });
}

// The end of a gesture does not wait for the pause, since a reload may follow at once.
for (const end of ["keyup", "pointerup", "click", "change"]) addEventListener(end, () => writing && write());
