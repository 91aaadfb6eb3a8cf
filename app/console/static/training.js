// A dataset's page: the model's name, the settings that go by class, changes of type, and reading again.

import { get } from "./api.js";
import { columns, withRows } from "./column-list.js";
import { all, element, labelOf } from "./dom.js";
import { toObject } from "./fields.js";
import { preparations } from "./forms.js";
import { isSet } from "./settings.js";

const [train, reread, nameNote, applyTypes] = ["train", "reread", "name-note", "apply-types"].map((id) => document.getElementById(id));
const { name: nameInput, target } = train.elements;
const hasFile = !reread.elements.file;
const targetColumn = () => columns.find(({ name }) => name === target.value);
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
  const { types = {} } = toObject(all("#column-list .type"));
  return Object.fromEntries(columns.filter(({ name, type }) => Object.hasOwn(types, name) && types[name] !== type).map(({ name }) => [name, types[name]]));
}

const hasChangedTypes = () => Object.keys(changedTypes()).length > 0;

// Without the file, the request's `types` still convert the stored cells.
preparations.set(train, async () => {
  const note = await consequence(nameInput.value);
  if (note && !confirm(`${note} Go on?`)) return null;
  return hasFile && hasChangedTypes() ? { read_options: { types: changedTypes() } } : {};
});
preparations.set(reread, () => {
  saveChoices();
  return { read_options: { types: changedTypes() } };
});
document.addEventListener("change", () => (applyTypes.hidden = !hasFile || !hasChangedTypes()));

/** A class's box holds a number. A cost may also be a column, and a label's new name any text. */
function boxFor(fieldset, keys, label, placeholder = fieldset.dataset.default) {
  const { field, label: title } = fieldset.dataset;
  const input = element("input", { placeholder, ariaLabel: `${title}, ${label}` });
  input.dataset.path = JSON.stringify([...field.split("."), ...keys]);
  if (field === "decision.costs") input.setAttribute("list", "columns");
  else if (field !== "label_map") Object.assign(input, { type: "number", min: 0, step: "any" });
  if (field !== "label_map" || targetColumn().type === "numeric") input.dataset.number = "";
  return element("label", {}, label, input);
}

function boxesFor(fieldset, classes) {
  if (!classes.length || classes.length > MOST_CLASSES[fieldset.dataset.by]) {
    const text = `This needs a column to predict that has up to ${MOST_CLASSES[fieldset.dataset.by]} classes.`;
    return [element("small", { className: "wide" }, text)];
  }
  if (fieldset.dataset.by === "class") return classes.map((one) => boxFor(fieldset, [one], one));
  const errors = classes.flatMap((truth) => classes.filter((said) => said !== truth).map((said) => [truth, said]));
  return [
    ...errors.map(([truth, said]) => boxFor(fieldset, [truth, said], `${truth} taken for ${said}`)),
    ...classes.map((one) => boxFor(fieldset, [one, one], `${one} answered rightly`, 0)),
  ];
}

function drawClasses() {
  const classes = targetColumn()?.classes ?? [];
  document.getElementById("classes").replaceChildren(...classes.map((value) => element("option", { value })));
  for (const fieldset of all("[data-by]")) fieldset.replaceChildren(...boxesFor(fieldset, classes));
}

/** Reading the file again opens a new dataset's page, which takes over the choices made on this one. */
const keyOf = (control) => control.id || labelOf(control);
const { fileName, datasetId } = train.dataset;

function saveChoices() {
  const chosen = [...train.elements].filter(isSet);
  const values = chosen.map((control) => [keyOf(control), control.options ? control.selectedOptions[0].text : control.value]);
  const rows = chosen.map((control) => control.closest("tr")?.dataset.column).filter(Boolean);
  sessionStorage.setItem("choices", JSON.stringify({ fileName, datasetId, rows, values }));
}

function restoreChoices() {
  const saved = JSON.parse(sessionStorage.getItem("choices"));
  sessionStorage.removeItem("choices");
  if (saved?.fileName !== fileName || saved.datasetId === datasetId) return;
  withRows(saved.rows, () => {
    for (const [key, value] of saved.values) {
      const control = [...train.elements].find((one) => one.matches("input, select, textarea") && keyOf(one) === key);
      if (!control) continue;
      if (control.type === "checkbox") control.checked = true;
      else if (control.options) control.selectedIndex = Math.max(0, [...control.options].findIndex(({ text }) => text === value));
      else control.value = value;
      for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
    }
  });
}

target.addEventListener("change", drawClasses);
drawClasses();
restoreChoices();
