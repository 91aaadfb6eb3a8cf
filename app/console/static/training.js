// A dataset's page: the model's name, the settings that go by class, and changes of type.

import { get } from "./api.js";
import { columns } from "./column-list.js";
import { all, element } from "./dom.js";
import { toObject } from "./fields.js";
import { preparations } from "./forms.js";

const [train, reread, nameNote, applyTypes] = ["train", "reread", "name-note", "apply-types"].map((id) => document.getElementById(id));
const { name: nameInput, target } = train.elements;
const hasFile = !reread.elements.file;
const MOST_CLASSES = { class: 100, pair: 10 };

/** What training under this name would do to a model that exists, or null if the name is free. */
async function consequence(name) {
  const [model, jobs] = await Promise.all([
    get(`/models/${name}`).catch((error) => (error.status === 404 ? null : Promise.reject(error))),
    get(`/jobs?model=${name}`),
  ]);
  if (model?.aliases.production) return `The model '${name}' exists. This adds a version to it, and version ${model.serving} goes on answering.`;
  if (model && !model.serving) return `The model '${name}' exists. This adds a version to it, and none answers until one is promoted.`;
  if (model) return `The model '${name}' exists. This adds a version to it, which answers at once in place of version ${model.serving}.`;
  const isComing = jobs.items.some((job) => job.kind === "train" && !job.finished_at);
  return isComing ? `The model '${name}' is being trained. This adds a version to it, and the later one answers.` : null;
}

nameInput.addEventListener("input", async () => {
  const name = nameInput.value;
  const note = nameInput.validity.valid ? await consequence(name).catch(() => null) : null;
  if (name === nameInput.value) Object.assign(nameNote, { textContent: note, hidden: !note });
});

function changedTypes() {
  const { types = {} } = toObject(all("#column-list select"));
  return Object.fromEntries(columns.filter(({ name, type }) => Object.hasOwn(types, name) && types[name] !== type).map(({ name }) => [name, types[name]]));
}

const hasChangedTypes = () => Object.keys(changedTypes()).length > 0;

// Without the file, the request's `types` still convert the stored cells.
preparations.set(train, async () => {
  const note = await consequence(nameInput.value);
  if (note && !confirm(`${note} Go on?`)) return null;
  return hasFile && hasChangedTypes() ? { read_options: { types: changedTypes() } } : {};
});
preparations.set(reread, () => ({ read_options: { types: changedTypes() } }));
document.addEventListener("change", () => (applyTypes.hidden = !hasFile || !hasChangedTypes()));

function numberFor(fieldset, keys, label) {
  const input = element("input", { type: "number", min: 0, step: "any", placeholder: fieldset.dataset.default });
  input.ariaLabel = `${fieldset.dataset.label}, ${label}`;
  Object.assign(input.dataset, { number: "", path: JSON.stringify([...fieldset.dataset.field.split("."), ...keys]) });
  return element("label", {}, label, input);
}

function numbersFor(fieldset, classes) {
  if (!classes.length || classes.length > MOST_CLASSES[fieldset.dataset.by]) {
    const text = `This needs a column to predict that has up to ${MOST_CLASSES[fieldset.dataset.by]} classes.`;
    return [element("small", { className: "wide" }, text)];
  }
  if (fieldset.dataset.by === "class") return classes.map((one) => numberFor(fieldset, [one], one));
  const errors = classes.flatMap((truth) => classes.filter((said) => said !== truth).map((said) => [truth, said]));
  return errors.map(([truth, said]) => numberFor(fieldset, [truth, said], `${truth} taken for ${said}`));
}

function drawClasses() {
  const classes = columns.find(({ name }) => name === target.value)?.classes ?? [];
  document.getElementById("classes").replaceChildren(...classes.map((value) => element("option", { value })));
  for (const fieldset of all("[data-by]")) fieldset.replaceChildren(...numbersFor(fieldset, classes));
}

target.addEventListener("change", drawClasses);
drawClasses();
