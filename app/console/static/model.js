// A model's tabs: the trial of one row, the exports and the threshold.

import { load, refusal } from "./api.js";
import { all, element } from "./dom.js";
import { toObject } from "./fields.js";
import { clearFailures, explain } from "./notices.js";

/** For a form that changes nothing, and so leaves the page where it is. */
function onSubmit(form, action) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    clearFailures();
    form.ariaBusy = true;
    await action().catch((error) => explain(form, error, () => form.requestSubmit()));
    form.ariaBusy = false;
  });
}

// The answer replaces the last one in place, so neither the row nor a POST enters the history.
for (const form of all("[data-trial]")) {
  onSubmit(form, async () => {
    const body = new URLSearchParams(new FormData(form));
    const response = await load(form.action, { method: "POST", body, headers: { Accept: "text/html" } });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("answer")) throw refusal({ status: response.status, detail: page.querySelector("[role=alert]")?.textContent });
    for (const id of ["answer", "command"]) document.getElementById(id).replaceChildren(...page.getElementById(id).childNodes);
    document.querySelector("#answer > *").scrollIntoView({ block: "nearest" });
  });
}

// Not a link, which would show a refusal as a page of JSON.
for (const form of all("[data-download]")) {
  onSubmit(form, async () => {
    const pairs = Object.entries(toObject(form.elements)).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
    const lacksId = form.elements["keep[]"] && !pairs.some(([name]) => name === "keep");
    if (lacksId && !confirm("The query will give no id, so its scores cannot be joined to their rows. Download it anyway?")) return;
    const response = await load(`${form.action}?${new URLSearchParams(pairs)}`);
    if (!response.ok) throw refusal({ status: response.status, ...(await response.json().catch(() => ({}))) });
    const [, download] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download }).click();
    URL.revokeObjectURL(href);
  });
}

/** The threshold slider: each position is one of the stored thresholds, whose figures it shows. */
for (const card of all("[data-points]")) {
  const points = JSON.parse(card.dataset.points);
  const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
  const show = () => {
    const point = points[card.querySelector("[type=range]").value];
    for (const saved of all("[type=hidden]", card)) saved.value = point.threshold;
    const costs = all("[data-cost]", card).map((input) => input.value * point[input.dataset.cost]);
    const figures = {
      threshold: point.threshold,
      precision: percent(point.precision),
      recall: percent(point.recall),
      share: percent(point.share),
      cost: (point.mean_cost ?? costs[0] + costs[1]).toLocaleString("en", { maximumSignificantDigits: 4 }),
    };
    for (const output of all("output", card)) output.value = figures[output.dataset.shows];
  };
  card.addEventListener("input", show);
  show();
}
