// Saying what went wrong beside the form that caused it, with the ways to go on.

import { ROOT } from "./api.js";
import { all, button, element, labelOf, prose } from "./dom.js";

export function clearFailures() {
  for (const old of all(".failure")) old.remove();
}

export function showFailure(place, message, ...answers) {
  clearFailures();
  const notice = element("div", { className: "notice failure", role: "alert" }, element("p", {}, ...prose(message)));
  if (answers.length) notice.append(element("div", { className: "answers" }, ...answers));
  (place.closest("[data-live]") ?? place.closest(".table, .head") ?? place.lastElementChild).after(notice);
  notice.scrollIntoView({ block: "nearest" });
  // The notice takes the focus, and not an answer, which a second Enter would then give unread.
  if (answers.length) Object.assign(notice, { tabIndex: -1 }).focus();
}

/** By an error's code, what another module does in place of showing it. */
export const remedies = {};

/** `retry` sends the form again, with an answer: `fields`, `read_options` or a `file`. */
export function explain(form, error, retry) {
  if (error.code in remedies) return remedies[error.code]().catch(() => showFailure(form, error.message));
  if (error.status === 401) {
    const link = element("a", { className: "button", href: `${ROOT}/login`, target: "_blank" }, "Log in, in a new tab");
    const message = "Your session has ended. This form is kept: log in, come back, and try again.";
    return showFailure(form, message, link, button("Try again", () => retry({})));
  }
  if (error.code === "file_not_kept") {
    const input = element("input", { type: "file", ariaLabel: "The file", onchange: () => retry({ file: input.files[0] }) });
    return showFailure(form, error.message, input);
  }
  // A model reads each of its features as it was trained to, so there another type would fail too.
  const canWork = (choice) => !(error.code === "stray_value" && "fixedTypes" in form.dataset && choice.read_options?.types);
  const choices = (error.errors ?? []).flatMap((fault) => fault.choices ?? []).filter(canWork);
  const message = withLabel(error, form);
  if (!choices.length) unfoldNamed(form, message);
  showFailure(form, message, ...choices.map(({ label, ...answer }) => button(label, () => retry(answer))));
}

/** Opens the folds that hide a control which the message asks for. */
function unfoldNamed(form, message) {
  const named = prose(message).filter((part) => part.localName === "q").map((part) => part.textContent);
  const isNamed = (title) => named.includes(title.firstChild?.textContent.trim());
  const titles = all("label, legend, summary", form).filter(isNamed);
  for (const fold of all("details", form)) fold.open ||= titles.some((title) => fold.contains(title));
}

/** A message that opens with a field's path opens with its control's label instead. */
function withLabel({ message, errors }, form) {
  const path = errors?.[0]?.loc.join(".");
  if (!message.startsWith(`${path}: `)) return message;
  const pathOf = ({ name, dataset }) => (dataset.path ? JSON.parse(dataset.path).join(".") : name.replace("[]", ""));
  const control = [...form.elements].find((one) => !one.matches(":disabled") && labelOf(one) && `${path}.`.startsWith(`${pathOf(one)}.`));
  return control ? labelOf(control) + message.slice(path.length) : message;
}

export function reloadAndSay(message) {
  if (message) sessionStorage.setItem("message", message);
  location.reload();
}

const pending = sessionStorage.getItem("message");
if (pending) {
  sessionStorage.removeItem("message");
  showFailure(document.querySelector(".head") ?? document.querySelector("main"), pending);
}
