// A form's controls as the fields of a request.
//
// In a name, `a.b` nests and `a[]` makes a list. A key that users wrote, and so may hold a dot, is
// in a `data-path` list instead. `data-number` and `data-literal` give a value its JSON type, `spec`
// is JSON to merge in, and a blank is absent.
//
// A box with `data-adds` or `data-removes` holds several items, and changes the list in that
// attribute. One with `data-means` holds several keys, which all get the value in that attribute.

const isObject = (value) => value instanceof Object && Object.getPrototypeOf(value) === Object.prototype;

/** The later value wins, except that two objects are merged. */
export function merge(earlier, later) {
  if (!isObject(earlier) || !isObject(later)) return later;
  const merged = Object.entries(later).map(([key, value]) => [key, merge(earlier[key], value)]);
  return { ...earlier, ...Object.fromEntries(merged) };
}

function typed(text, { name, dataset }) {
  const number = Number(text.replace("−", "-"));
  if ("number" in dataset) return text.trim() && Number.isFinite(number) ? number : text;
  if (name === "missing_values[]") return text.replace(/^−(?=\d)/, "-"); // as pasted from a document
  if ("literal" in dataset) return JSON.parse(text);
  return name === "spec" ? parseObject(text) : text;
}

function parseObject(text) {
  try {
    const parsed = JSON.parse(text);
    if (isObject(parsed)) return parsed;
  } catch (error) {
    throw new Error(`The other fields are not JSON: ${error.message}`);
  }
  throw new Error("The other fields must be a JSON object, in braces.");
}

/** A text area has one to a line. A box has commas between them, and quotes around one that holds a comma. */
function itemsOf(control) {
  const texts = control.matches("textarea") ? control.value.split("\n") : (control.value.match(/\s*"[^"]*"|[^,]+/g) ?? []);
  const items = texts.map((text) => text.trim().replace(/^"(.*)"$/, "$1")).filter(Boolean);
  return items.map((text) => typed(text, control));
}

export const isFilled = (control) =>
  control.matches("input:not([type=file]), select, textarea") &&
  !control.matches(":disabled, [type=checkbox]:not(:checked)") &&
  control.value !== "";

/** `list` is what earlier controls of the same name have given. */
function valueOf(control, list) {
  const { adds, removes, means } = control.dataset;
  if (adds) return [...new Set([...(list ?? JSON.parse(adds)), ...itemsOf(control)])];
  if (removes) return (list ?? JSON.parse(removes)).filter((item) => !itemsOf(control).includes(item));
  if (means) return Object.fromEntries(itemsOf(control).map((key) => [key, JSON.parse(means)]));
  const value = typed(control.value, control);
  return control.name.endsWith("[]") ? [...(list ?? []), value] : value;
}

export function toObject(controls) {
  const lists = {};
  let fields = {};
  for (const control of [...controls].filter(isFilled)) {
    const { name, dataset } = control;
    if (!name && !dataset.path) continue;
    const value = valueOf(control, lists[name]);
    if (name.endsWith("[]")) lists[name] = value;
    const path = dataset.path ? JSON.parse(dataset.path) : name === "spec" ? [] : name.replace("[]", "").split(".");
    fields = merge(fields, path.reduceRight((inner, key) => ({ [key]: inner }), value));
  }
  return fields;
}

export function toUpload(fields, file) {
  const body = new FormData();
  if (file) body.append("file", file);
  body.append("spec", JSON.stringify(fields));
  return body;
}
