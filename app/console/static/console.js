// The script of every page. The server draws the pages, and these modules send their forms to the API.

import { all } from "./dom.js";
import "./forms.js";
import "./jobs.js";
import "./settings.js";
import "./uploads.js";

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
