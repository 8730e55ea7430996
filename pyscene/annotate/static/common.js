export const UNLABELLED = 255;

export const $ = (selector) => document.querySelector(selector);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Strings among the children become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Throws an Error with the HTTP `status`, which is 0 if the server did not answer. */
export async function request(name, values = {}) {
  const fail = (message, status) => Object.assign(new Error(message), { status });
  const options = { method: "POST", body: JSON.stringify(values) };
  const response = await fetch(`api/${name}`, options).catch(() => {
    throw fail("The server does not answer. Is pyscene annotate still running?", 0);
  });
  if (response.status === 403) {
    throw fail("The server was started again. Open the new address that it printed.", 403);
  }
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({}));
    throw fail(error ?? "The server failed. Its terminal says why.", response.status);
  }
  return response;
}

export const call = async (name, values) => (await request(name, values)).json();

export const fetchPicture = async (values) =>
  createImageBitmap(await (await request("picture", values)).blob());

/** Wraps a task, so that all the calls made while it runs lead to just one more run. */
export function coalesced(task) {
  let running = Promise.resolve();
  let waiting = null;
  const run = () => {
    waiting = null;
    return task();
  };
  return () => (waiting ??= running = running.then(run, run));
}
