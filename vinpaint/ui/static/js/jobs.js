/** Start and cancel jobs, poll the server's state, and show progress. */

import { coalesceCalls, fetchJson, HTTP_CONFLICT, sendRequest } from "./api.js";
import { capitalize, getElement } from "./dom.js";
import { showsResult } from "./frames.js";
import { dismissMessage, showError, showMessage } from "./messages.js";
import { getFrameRange, saveProject, synchronizeProject } from "./project.js";
import { state, subscribe, updateState } from "./state.js";

const ACTIVE_POLL_MS = 250;
const IDLE_POLL_MS = 1500;
const JOB_TITLES = { track: "Tracking", render: "Rendering" };
const STAGE_TITLES = {
  track: { search: "finding masks", survey: "checking masks", fill: "saving masks" },
  render: { search: "finding masks", survey: "analysing motion", fill: "filling" },
};

let pollTimer;
/** A job that ended before the page was loaded is not announced. */
let isFirstResponse = true;
/** The message about the last failed poll, which is shown once and withdrawn after a success. */
let pollError = null;

export const isJobActive = () => ["running", "cancelling"].includes(state.job?.state);

export const refreshServerState = coalesceCalls(async () => {
  clearTimeout(pollTimer);
  try {
    const response = await fetchJson("state");
    applyServerState(response);
    await synchronizeProject(response.revision);
    if (pollError && state.message?.text === pollError.text) dismissMessage();
    pollError = null;
  } catch (error) {
    if (error.message !== pollError?.text) pollError = showError(error);
  }
  pollTimer = setTimeout(refreshServerState, isJobActive() ? ACTIVE_POLL_MS : IDLE_POLL_MS);
});

function applyServerState({ job, masks, render, command = null, command_error = null, has_all_proxies }) {
  const wasPending = job && (job.id !== state.job?.id || isJobActive()) && !isFirstResponse;
  isFirstResponse = false;
  const values = { job, masks, render, command, commandError: command_error, hasAllProxies: has_all_proxies };
  const isChanged = ([key, value]) => JSON.stringify(value) !== JSON.stringify(state[key]);
  updateState(Object.fromEntries(Object.entries(values).filter(isChanged)));
  if (!render && showsResult() && !isJobActive()) updateState({ viewMode: "mask" });
  if (wasPending && !isJobActive()) reportJobEnd(job);
}

function reportJobEnd(job) {
  if (job.state === "failed") {
    showMessage("error", `${JOB_TITLES[job.kind]} failed: ${job.message}`);
  } else if (job.state === "cancelled") {
    showMessage("info", `${JOB_TITLES[job.kind]} was cancelled.`);
  } else if (job.kind === "track") {
    updateState({ viewMode: "mask" });
    showMessage("success", "Tracking is done. Step through the masks, correct any frame, then render.");
  } else {
    const [first, last] = getFrameRange();
    const frameIndex = state.frameIndex < first || state.frameIndex > last ? first : state.frameIndex;
    if (state.render) updateState({ viewMode: "compare", frameIndex });
    showMessage("success", `Wrote ${state.render?.path ?? "the output"}`);
  }
}

/** Start a job, "track" or "render", on the saved project. */
export async function startJob(kind, overwrite = false) {
  await saveProject();
  if (state.saveStatus !== "saved") return;
  dismissMessage();
  try {
    await sendRequest(`jobs/${kind}?overwrite=${overwrite}`, { method: "POST" });
  } catch (error) {
    if (error.status !== HTTP_CONFLICT) throw error;
    if (await confirmOverwrite(error.message)) await startJob(kind, true);
  }
  await refreshServerState();
}

export async function cancelJob() {
  await sendRequest("jobs/cancel", { method: "POST" });
  await refreshServerState();
}

async function confirmOverwrite(text) {
  const dialog = getElement("overwrite-dialog");
  getElement("overwrite-text").textContent = `${text}.`;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "replace";
}

function renderProgress() {
  getElement("job").hidden = !isJobActive();
  if (!isJobActive()) return;
  const { kind, stage, done, total, message } = state.job;
  const stageTitle = STAGE_TITLES[kind][stage] ?? (stage || "starting");
  const isCancelling = state.job.state === "cancelling";
  getElement("job-stage").textContent = isCancelling ? "Cancelling…" : `${JOB_TITLES[kind]}: ${stageTitle}`;
  getElement("job-count").textContent = total ? `${done} / ${total}` : "";
  getElement("job-message").textContent = capitalize(message);
  const progress = getElement("job-progress");
  if (done && total && !isCancelling) progress.value = done / total;
  else progress.removeAttribute("value");
}

export function initializeJobs() {
  subscribe(["job"], renderProgress);
  subscribe(["saveStatus"], () => state.saveStatus === "saved" && refreshServerState());
}
