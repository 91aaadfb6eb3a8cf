// Sending a form that has `data-api` to that address, and following its job.
//
// It goes as JSON if it has `data-json`, which holds the body's fixed part, and otherwise as an
// upload. With `data-takes-file`, a chosen file goes to the route's `/file`.
// A `{field}` in the address takes that field out of the body. The page stays until the job has
// succeeded, so that after a refusal the form and its file are still there.

import { API, CONSOLE, follow, get, pause, refusal, send } from "./api.js";
import { all, button, element } from "./dom.js";
import { isFilled, merge, toObject, toUpload } from "./fields.js";
import { clearFailures, explain, reloadAndSay } from "./notices.js";

const DOUBLE_CLICK_MILLISECONDS = 500;
/** The POSTs that start no job, and so would refuse `?wait=`. */
const WITHOUT_JOB = /\/(rollback|cancel)$/;

/** By form, a function that gives more `fields` and `read_options`, or null to send nothing. */
export const preparations = new WeakMap();
/** The datasets that this page has made, so that a second try does not make them again. */
const madeDatasets = [];

/** The form is busy, and the page stays still, until the second click of a double click is over. */
async function act(form, answers = {}) {
  if (form.ariaBusy === "true" || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = true;
  const doubleClick = pause(DOUBLE_CLICK_MILLISECONDS).then(clearFailures);
  const panel = element("div", { className: "working" });
  // An answer goes with the file that raised the question, even if its control has been cleared since.
  answers = { file: form.querySelector("[type=file]:enabled[name]")?.files[0], ...answers };
  try {
    for (const group of all("fieldset[data-required]:enabled", form)) {
      if (![...group.elements].some(isFilled)) throw new Error(group.dataset.required);
    }
    const prepared = preparations.has(form) ? await preparations.get(form)() : {};
    if (prepared) {
      const { job, warnings = [] } = await submit(form, merge(prepared, answers), panel);
      await doubleClick;
      return job ? location.assign(`${CONSOLE}/jobs/${job}`) : reloadAndSay(warnings.map(({ message }) => message).join(" "));
    }
  } catch (error) {
    await doubleClick;
    panel.remove();
    await explain(form, error, (answer) => act(form, merge(answers, answer)));
  }
  form.ariaBusy = false;
}

async function submit(form, { fields = {}, read_options: options = {}, file }, panel) {
  if (file) await checkReadable(file);
  const call = (method, address, body) => run(method, address, body, form, panel);
  const { api, json, method = "POST" } = form.dataset;
  if (method === "DELETE") return call(method, api);
  const body = [toObject(form.elements), fields].reduce(merge, JSON.parse(json ?? "{}"));
  if (!json) return call(method, api, toUpload(merge(body, options), file));

  const address = api.replace(/\{(\w+)\}/, (_, name) => {
    const value = body[name];
    delete body[name];
    return encodeURIComponent(value);
  });
  if (file && "takesFile" in form.dataset) {
    const { data, ...others } = merge(body, options);
    return call(method, address.replace(/\?|$/, "/file$&"), toUpload({ ...others, ...data }, file));
  }
  if (!file && !Object.keys(options).length) return call(method, address, JSON.stringify(body));

  const dataset = await readDataset(file, body.data?.dataset, options, call);
  // The request's own types would otherwise overrule an answer about a column's type.
  const types = body.types && merge(body.types, options.types ?? {});
  return call(method, address, JSON.stringify({ ...body, types, data: { dataset } })).catch((error) => {
    error.message += ` The file was read again, and stays under Datasets as ${dataset.slice(0, 6)}.`;
    throw error;
  });
}

/** A browser reports a file that it cannot read as a failure of the network. */
async function checkReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} cannot be read. It is a folder, or has changed since you chose it. Choose the file again.`);
  }
}

/** A JSON request takes no file or read options, so they first become a dataset. Returns its id. */
async function readDataset(file, id, options, call) {
  const stored = id && (await get(`/datasets/${id}`));
  if (!file && !stored.has_file) {
    throw refusal({ code: "file_not_kept", detail: `That needs ${stored.name} to be read again, and it was not kept. Choose the file.` });
  }
  const source = file ?? id;
  const reading = { ...merge(stored?.options, options), keep_file: true };
  const spec = JSON.stringify(reading);
  const made = madeDatasets.find((one) => one.source === source && one.spec === spec);
  if (made) return made.id;
  const { job } = await call("POST", `${API}/datasets`, toUpload(file ? reading : { ...reading, dataset: id }, file));
  const dataset = await get(`/jobs/${job}/result?fields=id`);
  madeDatasets.push({ source, spec, id: dataset.id });
  return dataset.id;
}

/** Makes one call. If that starts a job, waits for it to succeed, and returns it as `job`. */
async function run(method, path, body, form, panel) {
  const address = new URL(path, location.href);
  if (method === "POST" && !WITHOUT_JOB.test(address.pathname)) address.searchParams.set("wait", "0");
  const bar = element("progress", { ariaLabel: "Progress" });
  const stage = element("p", { className: "stage", role: "status" });
  const show = (text, ...more) => {
    stage.textContent = text;
    panel.replaceChildren(bar, stage, ...more);
    form.lastElementChild.after(panel); // A control named `append` hides that method of its form.
    panel.scrollIntoView({ block: "nearest" });
  };
  const file = body?.get?.("file");
  if (file?.name) show(`Sending ${file.name}`);
  const answer = await send(method, address, body, file && ((share) => (bar.value = share)));
  const id = answer.getResponseHeader("X-Job-Id");
  if (answer.status !== 202) return { job: id, warnings: answer.response?.warnings };

  const cancel = () => send("POST", `${API}/jobs/${id}/cancel`).catch((error) => (stage.textContent = error.message));
  const link = element("a", { href: `${CONSOLE}/jobs` }, "the list of jobs");
  show("queued", element("p", { className: "aside" }, "You can leave, and find it in ", link, ". ", button("Cancel", cancel, "quiet")));
  const job = await follow(id, panel);
  if (job.state !== "succeeded") throw refusal(job.error ?? { detail: "It was cancelled." });
  return { job: id };
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.api) return;
  event.preventDefault();
  act(event.target);
});

// A browser cannot point at an invalid control that is folded away.
for (const fold of all("form details")) fold.addEventListener("invalid", () => (fold.open = true), true);

// A page that Back restores from memory has old choices, old names and a busy form.
addEventListener("pageshow", (event) => event.persisted && location.reload());
