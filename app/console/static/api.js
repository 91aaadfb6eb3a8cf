// Calling the API, and waiting for its jobs.

export const { root: ROOT, api: API, console: CONSOLE } = document.body.dataset;
const POLL_MILLISECONDS = 400;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** An error with the `status`, `code` and `errors` of a problem document. */
export const refusal = (problem) => Object.assign(new Error(problem.detail ?? `The server answered ${problem.status}.`), problem);
const unreachable = () => new Error("The server cannot be reached. Try again.");

/** For an answer that is not JSON. */
export const load = (...request) => fetch(...request).catch(() => Promise.reject(unreachable()));

/** Not `fetch`, which cannot report an upload's progress. */
export function send(method, address, body, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, address);
    request.responseType = "json";
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onerror = () => reject(unreachable());
    request.onload = () => {
      const { status, response } = request;
      if (status < 400) resolve(request);
      else reject(refusal({ status, ...response }));
    };
    request.send(body);
  });
}

/** This page as the server would now draw it. */
export async function readPage() {
  const response = await load(location.href, { headers: { Accept: "text/html" } });
  if (!response.ok) throw refusal({ status: response.status });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

export const get = async (path) => (await send("GET", API + path)).response;

/** Shows a job's progress in `panel`, and returns the job when it ends. It outlasts an outage or a login. */
export async function follow(id, panel) {
  for (;;) {
    let stage;
    try {
      const job = await get(`/jobs/${id}`);
      if (job.finished_at) return job;
      panel.querySelector("progress").value = job.progress;
      stage = job.stage ?? job.state;
    } catch (error) {
      if (error.status === 404) throw error;
      stage = error.status === 401 ? "Your session has ended, and the job goes on. Log in again in another tab." : error.message;
    }
    const shown = panel.querySelector(".stage");
    if (shown.textContent !== stage) shown.textContent = stage;
    await pause(POLL_MILLISECONDS);
  }
}
