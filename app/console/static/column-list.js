// A dataset's columns: a searchable table, drawn a page at a time, since thousands of rows freeze a tab.

import { element } from "./dom.js";

const PAGE_ROWS = 50;

const list = document.getElementById("column-list");
const [search, body, count, previous, next] = ["[type=search]", "tbody", ".count", ".previous", ".next"].map((part) => list.querySelector(part));
export const columns = JSON.parse(list.dataset.columns);
let start = 0;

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

const holdsChoice = ({ row }) => row && (row.querySelector("input").checked || row.querySelector("select").value);

/** A row that holds a choice stays in the table, hidden, and so in the form. */
function show(from) {
  const wanted = search.value.trim().toLowerCase();
  const found = columns.filter(({ name }) => name.toLowerCase().includes(wanted));
  if (from < 0 || (from && from >= found.length)) return;
  start = from;
  const shown = new Set(found.slice(start, start + PAGE_ROWS));
  const kept = columns.filter((column) => shown.has(column) || holdsChoice(column));
  for (const column of kept) (column.row ??= draw(column)).hidden = !shown.has(column);
  body.replaceChildren(...kept.map((column) => column.row));

  const [first, last, total] = [start + 1, start + shown.size, found.length].map((number) => number.toLocaleString("en"));
  const isPaged = found.length > PAGE_ROWS;
  count.textContent = !found.length ? "No column has that in its name." : isPaged ? `${first} to ${last} of ${total}` : "";
  previous.hidden = next.hidden = !isPaged;
  previous.ariaDisabled = start === 0; // not `disabled`, which would drop the focus
  next.ariaDisabled = start + PAGE_ROWS >= found.length;
}

search.addEventListener("input", () => show(0));
previous.addEventListener("click", () => show(start - PAGE_ROWS));
next.addEventListener("click", () => show(start + PAGE_ROWS));
show(0);
