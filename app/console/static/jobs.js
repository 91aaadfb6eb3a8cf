// Keeping up to date a job's page, the notice of a running job, and the lists marked `data-live`.

import { follow, pause, readPage } from "./api.js";
import { all } from "./dom.js";

const LIST_MILLISECONDS = 1500;

for (const panel of all("[data-follow]")) follow(panel.dataset.follow, panel).finally(() => location.reload());

// The page is not reloaded, since it may hold a form that is half filled in.
for (const notice of all("[data-running]")) {
  follow(notice.dataset.running, notice)
    .then((job) => {
      notice.querySelector("progress").hidden = true;
      notice.querySelector(".stage").textContent = job.state;
    })
    .catch(() => notice.remove());
}

/** Replaces only what differs, so that the focus and a click in progress survive. */
function patch(old, fresh) {
  if (old.localName === "details" && fresh.localName === "details") fresh.open = old.open;
  if (old.isEqualNode(fresh) || old.ariaBusy === "true") return;
  const isAlike = old.cloneNode().isEqualNode(fresh.cloneNode()) && old.childNodes.length === fresh.childNodes.length;
  if (isAlike) [...fresh.childNodes].forEach((child, n) => patch(old.childNodes[n], child));
  else old.replaceWith(fresh);
}

async function refresh(list) {
  const fresh = (await readPage()).getElementById(list.id);
  if (!fresh) return;
  const row = document.activeElement.closest("tr[id]");
  patch(list, fresh);
  if (row && document.activeElement === document.body) document.getElementById(row.id)?.querySelector("a")?.focus();
}

async function keepFresh(list) {
  for (;;) {
    await pause(LIST_MILLISECONDS);
    // A reload shows the login form. After any other failure, the next round tries again.
    if (!document.hidden) await refresh(list).catch(({ status }) => status === 401 && location.reload());
  }
}

all("[data-live]").forEach(keepFresh);
