// Saying what went wrong beside the form that caused it, with the ways to go on.

import { ROOT } from "./api.js";
import { all, button, element, prose } from "./dom.js";

export function clearFailures() {
  for (const old of all(".failure")) old.remove();
}

export function showFailure(place, message, ...answers) {
  clearFailures();
  const notice = element("div", { className: "notice failure", role: "alert" }, element("p", {}, ...prose(message)));
  if (answers.length) notice.append(element("div", { className: "answers" }, ...answers));
  (place.closest(".table, .head") ?? place.lastElementChild).after(notice);
  notice.scrollIntoView({ block: "nearest" });
  // The notice takes the focus, and not an answer, which a second Enter would then give unread.
  if (answers.length) Object.assign(notice, { tabIndex: -1 }).focus();
}

/** `retry` sends the form again, with an answer: `fields`, `read_options` or a `file`. */
export function explain(form, error, retry) {
  if (error.code === "alias_moved") return showPresentState(error);
  if (error.status === 401) {
    const link = element("a", { className: "button", href: `${ROOT}/login`, target: "_blank" }, "Log in, in a new tab");
    const message = "Your session has ended. This form is kept: log in, come back, and try again.";
    return showFailure(form, message, link, button("Try again", () => retry({})));
  }
  if (error.code === "file_not_kept") {
    const input = element("input", { type: "file", ariaLabel: "The file", onchange: () => retry({ file: input.files[0] }) });
    return showFailure(form, error.message, input);
  }
  const choices = (error.errors ?? []).flatMap((fault) => fault.choices ?? []);
  showFailure(form, error.message, ...choices.map(({ label, ...answer }) => button(label, () => retry(answer))));
}

/** A move from a page that is out of date is refused. The page then reloads, and says why. */
function showPresentState(error) {
  sessionStorage.setItem("stale", error.message);
  location.reload();
}

const stale = sessionStorage.getItem("stale");
if (stale) {
  sessionStorage.removeItem("stale");
  const message = `Nothing was changed: the page was out of date, and now shows the present state. ${stale}`;
  showFailure(document.querySelector(".head") ?? document.querySelector("main"), message);
}
