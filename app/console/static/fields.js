// A form's controls as the fields of a request.
//
// In a name, `a.b` nests and `a[]` makes a list. A key that users wrote, and so may hold a dot, is
// in a `data-path` list instead. `data-number` and `data-literal` give a value its JSON type, `spec`
// is JSON to merge in, and a blank is absent.

const isObject = (value) => value instanceof Object && Object.getPrototypeOf(value) === Object.prototype;

/** The later value wins, except that two objects are merged. */
export function merge(earlier, later) {
  if (!isObject(earlier) || !isObject(later)) return later;
  const merged = Object.entries(later).map(([key, value]) => [key, merge(earlier[key], value)]);
  return { ...earlier, ...Object.fromEntries(merged) };
}

function typed(control) {
  const { value, dataset } = control;
  if ("number" in dataset) return value.trim() && Number.isFinite(Number(value)) ? Number(value) : value;
  if ("literal" in dataset) return JSON.parse(value);
  return control.name === "spec" ? parseObject(value) : value;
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

const isFilled = (control) =>
  control.matches("input:not([type=file]), select, textarea") &&
  !control.matches(":disabled, [type=checkbox]:not(:checked)") &&
  control.value !== "";

export function toObject(controls) {
  const lists = {};
  let fields = {};
  for (const control of [...controls].filter(isFilled)) {
    const { name, dataset } = control;
    if (!name && !dataset.path) continue;
    let value = typed(control);
    if (name.endsWith("[]")) {
      (lists[name] ??= []).push(value);
      value = lists[name];
    }
    const path = dataset.path ? JSON.parse(dataset.path) : name === "spec" ? [] : name.replace("[]", "").split(".");
    fields = merge(fields, path.reduceRight((inner, key) => ({ [key]: inner }), value));
  }
  return fields;
}

/** The form as an upload. `more` goes in `spec`, in place of any plain field of the same name. */
export function toUpload(form, more) {
  const body = new FormData(form);
  const spec = merge(JSON.parse(body.get("spec") ?? "{}"), more);
  for (const name of Object.keys(spec)) body.delete(name);
  body.set("spec", JSON.stringify(spec));
  return body;
}
