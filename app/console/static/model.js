// A model's tabs: the trial of one row, the columns to keep, the exports and the threshold.

import { load, refusal } from "./api.js";
import { all, element } from "./dom.js";
import { clearFailures, explain } from "./notices.js";

/** For a form that changes nothing, and so leaves the page where it is. */
function onSubmit(form, action) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    clearFailures();
    form.ariaBusy = true;
    await action(new URLSearchParams(new FormData(form))).catch((error) => explain(form, error, () => form.requestSubmit()));
    form.ariaBusy = false;
  });
}

// The answer replaces the last one in place, so neither the row nor a POST enters the history.
for (const form of all("[data-trial]")) {
  onSubmit(form, async (body) => {
    const response = await load(form.action, { method: "POST", body, headers: { Accept: "text/html" } });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("answer")) throw refusal({ status: response.status, detail: page.querySelector("[role=alert]")?.textContent });
    for (const id of ["answer", "command"]) document.getElementById(id).replaceChildren(...page.getElementById(id).childNodes);
    document.querySelector("#answer > *").scrollIntoView({ block: "nearest" });
  });
}

for (const lines of all("[data-lines]")) {
  lines.form.addEventListener("formdata", ({ formData }) => {
    const name = lines.dataset.lines;
    for (const line of lines.value.split("\n")) if (line.trim()) formData.append(name, line.trim());
    // An upload would split a lone name at its commas, so there the list goes as JSON.
    if (formData.has("file") && formData.has(name)) formData.set(name, JSON.stringify(formData.getAll(name)));
  });
}

// Not a link, which would show a refusal as a page of JSON.
for (const form of all("[data-download]")) {
  onSubmit(form, async (fields) => {
    const response = await load(`${form.action}?${new URLSearchParams([...fields].filter(([, value]) => value))}`);
    if (!response.ok) throw refusal({ status: response.status, ...(await response.json().catch(() => ({}))) });
    const [, download] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download }).click();
    URL.revokeObjectURL(href);
  });
}

/** The threshold slider: each position is one of the stored thresholds, whose figures it shows. */
for (const form of all("[data-points]")) {
  const points = JSON.parse(form.dataset.points);
  const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
  const show = () => {
    const point = points[form.querySelector("[type=range]").value];
    form.elements["decision.threshold"].value = point.threshold;
    const costs = [...form.querySelectorAll("[data-cost]")].map((input) => input.value * point[input.dataset.cost]);
    const figures = {
      threshold: point.threshold,
      precision: percent(point.precision),
      recall: percent(point.recall),
      share: percent(point.share),
      cost: (point.mean_cost ?? costs[0] + costs[1]).toFixed(3),
    };
    for (const output of form.querySelectorAll("output")) output.value = figures[output.dataset.shows];
  };
  form.addEventListener("input", show);
  show();
}
