// The REST client, and the state and functions that all panels use.

/** Find the first element under `root` that matches `selector`. */
export const $ = (selector, root = document) => root.querySelector(selector);

/** A failed request. `status` is the HTTP status, or 0 if the server is unreachable. */
export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Send a request. A `body` other than FormData is sent as JSON. Returns parsed JSON, a Blob or null. */
export async function callApi(method, path, body, headers = {}) {
  if (body && !(body instanceof FormData)) {
    body = JSON.stringify(body);
    headers = { ...headers, "Content-Type": "application/json" };
  }
  const response = await fetch(`v1/${path}`, { method, body, headers }).catch(() => {
    throw new ApiError(0, "The server does not answer.");
  });
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const result =
    response.status === 204 ? null : await (isJson ? response.json() : response.blob());
  if (!response.ok) throw new ApiError(response.status, result?.detail ?? response.statusText);
  return result;
}

/** Build a FormData from `fields`, omitting falsy values. */
export function buildFormData(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) form.append(name, value);
  return form;
}

/** Show `text` in the message banner, or hide the banner if it is empty. */
export function showMessage(text) {
  Object.assign($("#message"), { textContent: text, hidden: !text });
}

/** Resolve to the result of `request`. If it fails, show the error and resolve to undefined. */
export function reportErrors(request) {
  return request.then(
    (result) => {
      showMessage("");
      return result;
    },
    (error) => showMessage(error.message),
  );
}

/**
 * The selected display. It dispatches "update" for each new state, "switch" when a different
 * display is selected, and "second" once a second.
 */
export const currentDisplay = Object.assign(new EventTarget(), {
  state: null,
  changeCount: 0, // for discarding a poll response that predates a change
  setState(state) {
    const isDifferentDisplay = state?.name !== this.state?.name;
    this.state = state;
    if (state && isDifferentDisplay) this.dispatchEvent(new Event("switch"));
    if (state) this.dispatchEvent(new Event("update"));
  },
  /** Send a request that modifies the display, and show any error. Returns whether it succeeded. */
  async sendChange(method, path, body) {
    const { name } = this.state;
    try {
      const result = await callApi(method, `displays/${name}${path}`, body);
      this.changeCount++;
      if (result?.bench && name === this.state?.name) this.setState(result);
      showMessage("");
      return true;
    } catch (error) {
      showMessage(error.message);
      return false;
    }
  },
});

/** Wrap `task` so that runs never overlap. Calls during a run are coalesced into one further run. */
export function coalesceCalls(task) {
  const runTask = async () => {
    runTask.isPending = true;
    if (runTask.isBusy) return;
    runTask.isBusy = true;
    try {
      while (runTask.isPending) {
        runTask.isPending = false;
        await task();
      }
    } finally {
      runTask.isBusy = false;
    }
  };
  return runTask;
}
