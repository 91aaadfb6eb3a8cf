// Dropping or choosing a file, which sends its form.

import { all } from "./dom.js";
import { showFailure } from "./notices.js";
import { clear } from "./settings.js";

function faultOf({ items, files }) {
  if ([...items].some((item) => item.webkitGetAsEntry()?.isDirectory)) return "That is a folder. Drop one of the files in it.";
  if (files.length > 1) return `Those are ${files.length} files. Drop one at a time.`;
  return files.length ? null : "That is not a file. Drop a CSV, TSV, Excel, Parquet or JSON file.";
}

// Left to itself, a browser takes a folder for a file, and ignores several files in silence.
for (const input of all("input[type=file]")) {
  const highlight = (on) => input.parentElement.classList.toggle("over", on);
  input.addEventListener("dragenter", () => highlight(true));
  input.addEventListener("dragleave", () => highlight(false));
  input.addEventListener("dragover", (event) => event.preventDefault());
  input.addEventListener("drop", (event) => {
    event.preventDefault();
    highlight(false);
    if (input.form.ariaBusy === "true") return;
    const fault = faultOf(event.dataTransfer);
    if (fault) return showFailure(input.form, fault);
    input.files = event.dataTransfer.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  });
}

for (const input of all(".drop input")) {
  const options = input.form.querySelector(".read-options");
  let owner = null; // the name of the file that the read options were last sent with
  options.addEventListener("input", () => (owner = null));
  input.form.addEventListener("submit", () => (owner = input.files[0]?.name ?? null));
  input.addEventListener("click", (event) => {
    if (input.form.ariaBusy === "true") event.preventDefault();
    else input.value = ""; // so that the same file counts as a change
  });
  input.addEventListener("change", () => {
    if (!input.files.length) return;
    if (owner !== null && owner !== input.files[0].name) clear(all("input, select", options));
    input.form.requestSubmit();
  });
}
