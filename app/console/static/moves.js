// Guarding what changes a model: a page that is out of date changes nothing, and a move says what it breaks.

import { get, readPage, refusal, send } from "./api.js";
import { all, button, element } from "./dom.js";
import { preparations } from "./forms.js";
import { reloadAndSay, remedies } from "./notices.js";

const CHECK_MILLISECONDS = 15_000;

const head = document.querySelector("[data-model]");
const shown = head && JSON.parse(head.dataset.model);
const readModel = () => get(`/models/${shown.name}`);

function describeChange(now) {
  const canaryOf = (model) => JSON.stringify(model.canaries.production);
  const promoted = now.aliases.production;
  let change = "changed this model";
  if (now.latest > shown.latest) change = `trained version ${now.latest}`;
  if (canaryOf(now) !== canaryOf(shown)) change = "changed the canary";
  if (promoted && promoted !== shown.aliases.production) change = `put version ${promoted} in production`;
  return `Someone ${change} while this page was open.`;
}

remedies.alias_moved = async () => reloadAndSay(`${describeChange(await readModel())} Nothing was changed, and the page is now up to date.`);

/** The service checks a move of an alias itself. This is for what starts a job. */
async function requireFresh() {
  if ((await readModel()).revision !== shown.revision) throw refusal({ code: "alias_moved" });
  return {};
}

for (const form of all("[data-needs-fresh]")) preparations.set(form, requireFresh);

for (const form of all("[data-consequences]")) {
  preparations.set(form, async () => {
    await requireFresh();
    const consequences = (await send("GET", form.dataset.consequences)).response;
    return !consequences.length || confirm(`${consequences.join("\n\n")}\n\n${form.textContent.trim()} anyway?`) ? {} : null;
  });
}

const scheduleOf = (page) => page.querySelector("[data-schedule]")?.dataset.schedule;

for (const form of scheduleOf(document) ? all("form[data-api*='/schedule']") : []) {
  preparations.set(form, async () => {
    if (scheduleOf(await readPage()) === scheduleOf(document)) return {};
    reloadAndSay("Someone changed the schedule while this page was open. Nothing was done, and the page is now up to date.");
    return null;
  });
}

let noticed = shown?.revision;

/** A page that was left open may no longer say what is serving. */
async function noticeChange() {
  const now = shown && !document.hidden && (await readModel().catch(() => null));
  if (!now || now.revision === noticed || document.querySelector("[aria-busy=true]")) return;
  noticed = now.revision;
  document.getElementById("outdated")?.remove();
  head.after(element("p", { id: "outdated", className: "notice", role: "status" }, describeChange(now), button("Reload", () => location.reload(), "quiet")));
}

document.addEventListener("visibilitychange", noticeChange);
setInterval(noticeChange, CHECK_MILLISECONDS);
