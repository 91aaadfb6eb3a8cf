// The script of every page. The server draws the pages, and these modules send their forms to the API.

import { all } from "./dom.js";
import "./forms.js";
import "./jobs.js";
import "./moves.js";
import "./settings.js";
import "./uploads.js";

for (const button of all("[data-copy]")) {
  button.hidden = !navigator.clipboard; // which needs HTTPS or localhost
  const source = document.getElementById(button.dataset.copy);
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  });
  new MutationObserver(() => (button.textContent = "Copy")).observe(source, { childList: true });
}

for (const button of all("[data-back]")) {
  button.hidden = history.length < 2;
  button.addEventListener("click", () => history.back());
}
