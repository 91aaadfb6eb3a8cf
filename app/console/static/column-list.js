// A dataset's columns: a searchable table that draws its rows as they are first shown.

import { element } from "./dom.js";

const ROWS_AT_A_TIME = 100;

const list = document.getElementById("column-list");
const [search, body, count, more] = ["[type=search]", "tbody", ".count", ".more"].map((part) => list.querySelector(part));
export const columns = JSON.parse(list.dataset.columns);
let most = ROWS_AT_A_TIME;

function draw({ name, type, missing, values }) {
  const row = list.querySelector("template").content.firstElementChild.cloneNode(true);
  const [leaveOut, types] = row.querySelectorAll("input, select");
  Object.assign(leaveOut, { value: name, ariaLabel: `Leave out ${name}` });
  // A column whose type is given is never taken for an identifier.
  const same = [...types.options].find((option) => option.value === type);
  if (["numeric", "categorical"].includes(type)) same.text = `${type}, no id`;
  else same.remove();
  types.prepend(element("option", { value: "", selected: true }, type));
  types.ariaLabel = `Type of ${name}`;
  types.dataset.path = JSON.stringify(["types", name]);
  Object.entries({ 1: name, 3: missing, 4: values }).forEach(([n, text]) => (row.cells[n].textContent = text));
  return row;
}

/** A row that has been drawn stays in the table, hidden, since it may hold a choice. */
function show() {
  const wanted = search.value.trim().toLowerCase();
  const found = columns.filter(({ name }) => name.toLowerCase().includes(wanted));
  const shown = new Set(found.slice(0, most));
  for (const column of shown) column.row ??= draw(column);
  const drawn = columns.filter((column) => column.row);
  for (const column of drawn) column.row.hidden = !shown.has(column);
  body.replaceChildren(...drawn.map((column) => column.row));
  const [some, total] = [shown.size, found.length].map((number) => number.toLocaleString("en"));
  count.textContent = !found.length ? "No column has that in its name." : wanted || found.length > most ? `${some} of ${total} shown` : "";
  more.hidden = found.length <= most;
  return [...shown];
}

search.addEventListener("input", () => {
  most = ROWS_AT_A_TIME;
  show();
});
more.addEventListener("click", () => {
  const next = most;
  most *= 2;
  show()[next].row.querySelector("input").focus();
});
show();
