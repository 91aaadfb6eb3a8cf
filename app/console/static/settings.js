// Settings that can be out of sight: showing the ones that apply, and listing those in force.

import { all, button, element, labelOf } from "./dom.js";

const MOST_LISTED = 12;

/** An option's `data-shows` names fieldsets, which apply only while such an option is chosen. */
function showChosen(form) {
  const named = (options) => options.flatMap((option) => option.dataset.shows.split(" "));
  const chosen = named(all("option[data-shows]:checked", form));
  for (const id of named(all("option[data-shows]", form))) {
    const fieldset = document.getElementById(id);
    fieldset.hidden = fieldset.disabled = !chosen.includes(id);
  }
}

export function isSet(control) {
  if (control.matches(":disabled, fieldset, button, [type=hidden], [type=file]")) return false;
  if (control.type === "checkbox") return control.checked;
  return control.options ? control.selectedIndex > 0 : control.value !== "";
}

function describe(control) {
  const label = labelOf(control);
  if (control.type === "checkbox") return label;
  return `${label}: ${control.options ? control.selectedOptions[0].text : control.value}`;
}

export function clear(controls) {
  for (const control of controls) {
    if (control.options) control.selectedIndex = 0;
    else if (control.type === "checkbox") control.checked = false;
    else control.value = "";
  }
  for (const control of controls) control.dispatchEvent(new Event("change", { bubbles: true }));
}

const inForce = (form) => [...form.elements].filter((control) => control.closest("details, table") && isSet(control));

function listInForce(form) {
  const list = form.querySelector(".in-force");
  if (!list) return;
  const texts = inForce(form).map(describe);
  if (texts.length > MOST_LISTED) texts.splice(MOST_LISTED, Infinity, `and ${texts.length - MOST_LISTED} more`);
  // A text box reports a change as it loses the focus. Redrawing then would swallow a click on Clear.
  if (list.dataset.shown === texts.join()) return;
  list.dataset.shown = texts.join();
  const badges = texts.map((text) => element("span", { className: "badge" }, text));
  list.replaceChildren(element("b", {}, "In force"), ...badges, button("Clear", () => clear(inForce(form)), "quiet"));
  list.hidden = !texts.length;
}

function update(form) {
  showChosen(form);
  listInForce(form);
}

for (const type of ["input", "change"]) document.addEventListener(type, ({ target }) => target.form && update(target.form));
all("form").forEach(update);
