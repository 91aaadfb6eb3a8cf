// The server draws the pages. This sends their forms to the API, and follows jobs.
//
// A form with `data-api` is sent there: as JSON if it has `data-json`, which holds the body's fixed
// part, and otherwise as it is. A `{field}` in the address takes that field out of the body.

const POLL_MILLISECONDS = 400;
const all = (selector) => document.querySelectorAll(selector);

/** `a.b` nests, `a[]` makes a list, `spec` is JSON to merge in, and a blank is absent. */
function asJson(fields, fixed) {
  const body = JSON.parse(fixed);
  for (const [name, value] of fields) {
    if (value === "") continue;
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
      reject(new Error(request.response?.detail ?? `The server answered ${request.status}.`));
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
  const body = form.dataset.json ? asJson(fields, form.dataset.json) : fields;
  const answer = await send(form.dataset.method ?? "POST", address, body, form.querySelector("progress"));
  if (answer.status === 202) location.assign(`${document.body.dataset.console}/jobs/${answer.response.id}`);
  else location.reload();
}

function complain(place, error) {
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
    await submit(form).catch((error) => complain(form, error));
    setBusy(form, false);
  });
}

// The input lies over the whole zone, so the browser itself handles the drop.
for (const input of all(".drop input")) {
  const highlight = (on) => () => input.parentElement.classList.toggle("over", on);
  input.addEventListener("click", () => (input.value = "")); // so that the same file counts as a change
  input.addEventListener("change", () => input.files.length && input.form.requestSubmit());
  input.addEventListener("dragenter", highlight(true));
  input.addEventListener("dragleave", highlight(false));
  input.addEventListener("drop", highlight(false));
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
