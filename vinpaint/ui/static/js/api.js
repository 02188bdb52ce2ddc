/** Requests to the server. URLs are relative, so that they include the token. */

export const HTTP_NOT_FOUND = 404;
export const HTTP_CONFLICT = 409;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function sendRequest(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, options);
  } catch {
    throw new ApiError("The server does not respond. Run “vinpaint edit” again, and open the URL that it prints.");
  }
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new ApiError(isJson ? (await response.json()).detail : await response.text(), response.status);
}

export async function fetchJson(path, options) {
  return (await sendRequest(path, options)).json();
}

/** Return {index, timecode, bitmap} for `stream`, "source" or "result". A proxy may show a nearby frame. */
export async function fetchFrame(stream, index, { isProxy, bitmapOptions }) {
  const response = await sendRequest(`frames/${stream}/${index}?proxy=${isProxy}`);
  return {
    index: Number(response.headers.get("X-Frame-Index")),
    timecode: decodeURIComponent(response.headers.get("X-Timecode")),
    bitmap: await createImageBitmap(await response.blob(), bitmapOptions),
  };
}

/**
 * Return a function that runs `task` with at most one call in progress. Calls made meanwhile are merged into one more
 * run, and each returns a promise of the run that covers it.
 */
export function coalesceCalls(task) {
  let running = Promise.resolve();
  let queued = null;
  const startQueued = () => {
    queued = null;
    return task();
  };
  return () => {
    if (!queued) running = queued = running.then(startQueued, startQueued);
    return queued;
  };
}
