// A dataset's columns: a searchable table, drawn a page at a time, since thousands of rows freeze a tab.

import { all, element, labelOf } from "./dom.js";
import { isSet } from "./settings.js";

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
  row.dataset.column = name;
  types.ariaLabel = `Type of ${name}`;
  types.dataset.path = JSON.stringify(["types", name]);
  [row.cells[1].textContent, row.cells[3].textContent, row.cells[4].firstChild.textContent] = [name, missing, values];
  for (const control of all(".rules :is(input, select)", row)) {
    control.ariaLabel = `${name}: ${labelOf(control).toLowerCase()}`;
    if (control.type === "checkbox") control.value = name;
    else control.dataset.path = JSON.stringify(JSON.parse(control.dataset.path).map((key) => key ?? name));
  }
  const offerRules = () => {
    const isFeature = !row.querySelector("[type=checkbox]:checked");
    for (const rule of all(".rules label:not(.check)", row)) {
      const suits = rule.dataset.types?.includes(types.value || type) ?? true;
      rule.hidden = rule.control.disabled = !(isFeature && suits);
    }
  };
  for (const event of ["input", "change"]) row.addEventListener(event, offerRules);
  offerRules();
  return row;
}

const holdsChoice = ({ row }) => row && all("input, select", row).some(isSet);

/** Draws these columns' rows, for `change` to make choices in, and keeps those that then hold one. */
export function withRows(names, change) {
  for (const column of columns.filter(({ name }) => names.includes(name))) body.append((column.row ??= draw(column)));
  change();
  show(start);
}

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
