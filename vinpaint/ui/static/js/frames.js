/** Load the requested frame with its masks, and play the clip. A proxy is shown while the exact frame decodes. */

import { coalesceCalls, fetchFrame, fetchJson, HTTP_NOT_FOUND } from "./api.js";
import { clamp } from "./dom.js";
import { showError } from "./messages.js";
import { getFrameRange, listFramePrompts } from "./project.js";
import { state, subscribe, updateState } from "./state.js";

/** After a jump, the exact frame is requested once the position has been unchanged for this long. */
const SETTLE_MS = 120;

/** Counts the changes of what is requested, so that a late response never replaces a newer one. */
let requestNumber = 0;
let displayedNumber = 0;
let requestedIndex = 0;
let settleTimer;
let playbackId = 0;

export function seekFrame(index) {
  updateState({ isPlaying: false, frameIndex: clamp(Math.round(index), 0, state.clip.frames - 1) });
}

export const showsResult = () => ["compare", "result"].includes(state.viewMode);

/** Return null if the result has no such frame, or is being replaced. */
async function fetchResultFrame(index, isProxy) {
  const { render } = state;
  if (!showsResult() || !render || index < render.first_index || index > render.last_index) return null;
  try {
    return await fetchFrame("result", index, { isProxy });
  } catch (error) {
    if (error.status === HTTP_NOT_FOUND) return null;
    throw error;
  }
}

async function loadFrame(isProxy) {
  const number = requestNumber;
  const index = state.frameIndex;
  const isSuperseded = () =>
    number < displayedNumber || (number === displayedNumber && (isProxy || state.displayedFrame.isExact));
  if (isSuperseded()) return;
  const fetchMask = (maskIndex) => (state.masks && state.viewMode === "mask" ? fetchJson(`masks/${maskIndex}`) : null);
  let [source, result, mask] = await Promise.all([
    fetchFrame("source", index, { isProxy }),
    fetchResultFrame(index, isProxy),
    fetchMask(index),
  ]);
  const measureDistance = (frame) => Math.abs(frame.index - index);
  const isWorseProxy = () => source.index !== index && measureDistance(source) >= measureDistance(state.displayedFrame);
  if (source.index !== index) mask = await fetchMask(source.index);
  let unusedFrame = { ...source, isExact: !isProxy, source: source.bitmap, result: result?.bitmap, mask };
  if (!state.displayedFrame || !(isSuperseded() || isWorseProxy())) {
    const displayedFrame = unusedFrame;
    unusedFrame = state.displayedFrame;
    displayedNumber = number;
    updateState({ displayedFrame });
  }
  unusedFrame?.source.close();
  unusedFrame?.result?.close();
}

const loadProxy = coalesceCalls(() => loadFrame(true));
const loadExactFrame = coalesceCalls(() => loadFrame(false));

function requestFrame() {
  requestNumber += 1;
  // While exact frames cannot keep up with the steps, proxies do, provided that there is one for each frame.
  const followsProxies = state.displayedFrame?.index === requestedIndex && !state.displayedFrame.isExact;
  const isStep = Math.abs(state.frameIndex - requestedIndex) <= 1 && !followsProxies;
  requestedIndex = state.frameIndex;
  const [loadFirst, loadLater] = isStep || state.isPlaying ? [loadExactFrame, loadProxy] : [loadProxy, loadExactFrame];
  loadFirst();
  if (loadLater === loadExactFrame) clearTimeout(settleTimer);
  if (!state.isPlaying) settleTimer = setTimeout(loadLater, SETTLE_MS);
}

/** Show every frame of the range in a loop, at the clip's rate or as fast as they decode. */
async function playFrames() {
  const id = ++playbackId;
  const frameMs = 1000 / state.clip.frame_rate;
  let dueTime = performance.now();
  while (state.isPlaying && id === playbackId) {
    const [first, last] = getFrameRange();
    const nextIndex = state.frameIndex + 1;
    updateState({ frameIndex: nextIndex < first || nextIndex > last ? first : nextIndex });
    await loadExactFrame().catch((error) => {
      updateState({ isPlaying: false });
      throw error;
    });
    dueTime = Math.max(dueTime + frameMs, performance.now());
    await new Promise((resolve) => setTimeout(resolve, dueTime - performance.now()));
  }
}

/** Tracked masks that are current already include the prompts, except for those of kept objects. */
export function needsPreview(index) {
  const isTracked = state.masks?.is_current && state.saveStatus === "saved";
  return listFramePrompts(index).some(({ object }) => !isTracked || object.action === "keep");
}

let previewKey = null;
const loadPreview = coalesceCalls(async () => {
  const index = state.frameIndex;
  const isIdle = state.saveStatus === "saved" && !state.isPlaying && state.displayedFrame?.index === index;
  const { objects, options } = state.project;
  const key = JSON.stringify([index, objects, options.segmenter, state.masks?.run_name]);
  if (!isIdle || !state.displayedFrame.isExact || !needsPreview(index) || key === previewKey) return;
  previewKey = key;
  updateState({ isSegmenting: true });
  try {
    updateState({ preview: { index, mask: await fetchJson(`previews/${index}`) } });
  } catch (error) {
    updateState({ preview: null });
    showError(error);
  }
  updateState({ isSegmenting: false });
});

export function initializeFrames() {
  subscribe(["frameIndex", "viewMode", "masks", "render"], requestFrame);
  subscribe(["isPlaying"], playFrames);
  subscribe(["displayedFrame", "saveStatus", "isPlaying", "masks", "project"], loadPreview);
}
