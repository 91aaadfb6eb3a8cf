// The server draws the pages. This sends their forms to the API, and follows jobs.
//
// A form with `data-api` is sent there: as JSON if it has `data-json`, which holds the body's fixed
// part, and otherwise as it is. A `{field}` in the address takes that field out of the body.

const POLL_MILLISECONDS = 400;
const DOUBLE_CLICK_MILLISECONDS = 500;
const all = (selector) => document.querySelectorAll(selector);

/** `a.b` nests, `a[]` makes a list, `spec` is JSON to merge in, and a blank is absent. */
function asJson(fields, form) {
  const body = JSON.parse(form.dataset.json);
  for (const [name, text] of fields) {
    if (text === "") continue;
    const value = form.elements[name].matches?.("[data-number]") ? Number(text) : text;
    const [outer, inner] = name.split(".");
    if (name === "spec") Object.assign(body, JSON.parse(value));
    else if (name.endsWith("[]")) (body[name.slice(0, -2)] ??= []).push(value);
    else if (inner) (body[outer] ??= {})[inner] = value;
    else body[name] = value;
  }
  return JSON.stringify(body);
}

/** Not `fetch`, which cannot report an upload's progress. */
function send(method, address, body, bar) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, address);
    request.responseType = "json";
    if (bar) request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    request.onerror = () => reject(new Error("The server cannot be reached. Try again."));
    request.onload = () => {
      if (request.status < 400) return resolve(request);
      if (request.status === 401) return location.reload(); // which shows the login form
      const detail = request.response?.detail ?? `The server answered ${request.status}.`;
      reject(new Error(detail, { cause: request.response?.code }));
    };
    request.send(body);
  });
}

async function submit(form) {
  const fields = new FormData(form);
  const path = form.dataset.api.replace(/\{(\w+)\}/, (_, name) => {
    const value = fields.get(name);
    fields.delete(name);
    return encodeURIComponent(value);
  });
  const address = new URL(path, location.href);
  address.searchParams.set("wait", "0");
  const body = form.dataset.json ? asJson(fields, form) : fields;
  // The page stays until a double click is over, or its second click would land on the next page.
  const doubleClick = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MILLISECONDS));
  const sent = send(form.dataset.method ?? "POST", address, body, form.querySelector("progress"));
  const answer = await sent.finally(() => doubleClick);
  if (answer.status === 202) location.assign(`${document.body.dataset.console}/jobs/${answer.response.id}`);
  else location.reload();
}

/** A move from a page that is out of date is refused. The page then reloads, and says why. */
function showPresentState(refusal) {
  sessionStorage.setItem("stale", refusal.message);
  location.reload();
}

if (sessionStorage.getItem("stale")) {
  const message = `Nothing was changed: the page was out of date, and now shows the present state. ${sessionStorage.getItem("stale")}`;
  sessionStorage.removeItem("stale");
  complain(document.querySelector(".head") ?? document.querySelector("main"), new Error(message));
}

function complain(place, error) {
  if (error.cause === "alias_moved") return showPresentState(error);
  const notice = Object.assign(document.createElement("p"), { className: "notice failure", role: "alert" });
  const lead = error instanceof SyntaxError ? "The settings are not JSON: " : "";
  notice.textContent = lead + error.message;
  (place.closest(".table, .head") ?? place.lastElementChild).after(notice);
  notice.scrollIntoView({ block: "nearest" });
}

function setBusy(form, busy) {
  form.ariaBusy = busy;
  for (const bar of form.querySelectorAll("progress")) bar.hidden = !busy;
}

for (const form of all("form[data-api]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true" || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
    for (const old of all(".failure")) old.remove();
    setBusy(form, true);
    // After a success the form stays busy, until the next page replaces it.
    await submit(form).catch((error) => {
      setBusy(form, false);
      complain(form, error);
    });
  });
}

addEventListener("pageshow", (event) => event.persisted && location.reload());

// The input lies over the whole zone, so the browser itself handles the drop.
for (const input of all(".drop input")) {
  const highlight = (on) => () => input.parentElement.classList.toggle("over", on);
  input.addEventListener("click", () => (input.value = "")); // so that the same file counts as a change
  input.addEventListener("change", () => input.files.length && input.form.requestSubmit());
  input.addEventListener("dragenter", highlight(true));
  input.addEventListener("dragleave", highlight(false));
  input.addEventListener("drop", highlight(false));
}

/** The threshold slider: shows the stored figures of the threshold nearest to its position. */
for (const form of all("[data-points]")) {
  const points = JSON.parse(form.dataset.points);
  const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
  const show = () => {
    const point = points[Math.round(form.elements["decision.threshold"].value * (points.length - 1))];
    const costs = [...form.querySelectorAll("[data-cost]")].map((input) => input.value * point[input.dataset.cost]);
    const figures = {
      threshold: point.threshold.toFixed(2),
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

async function follow(panel) {
  const stage = panel.querySelector(".stage");
  try {
    const job = (await send("GET", panel.dataset.follow)).response;
    if (job.finished_at) return location.reload();
    panel.querySelector("progress").value = job.progress;
    stage.textContent = job.stage ?? job.state;
  } catch (error) {
    stage.textContent = error.message;
  }
  setTimeout(follow, POLL_MILLISECONDS, panel);
}

all("[data-follow]").forEach(follow);

for (const button of all("[data-copy]")) {
  button.hidden = !navigator.clipboard; // which needs HTTPS or localhost
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}

for (const button of all("[data-back]")) {
  button.hidden = history.length < 2;
  button.addEventListener("click", () => history.back());
}
