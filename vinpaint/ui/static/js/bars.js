/** The readouts in the top bar and in the transport bar. */

import { createIcon, formatFrames, getElement } from "./dom.js";
import { seekFrame } from "./frames.js";
import { getFrameRange, hasFrameRange } from "./project.js";
import { state, subscribe } from "./state.js";

const SAVE_STATUS_TEXTS = { saved: "Saved", saving: "Saving…", failed: "Not saved" };

const getButton = (command) => document.querySelector(`[data-command=${command}]`);

function initializeTopBar() {
  const { name, width, height, frames, frame_rate, codec, project_path } = state.clip;
  document.title = `${name} – vinpaint`;
  getElement("clip-name").textContent = name;
  const details = [`${width} × ${height}`, `${Number(frame_rate.toFixed(3))} fps`, `${frames} frames`, codec];
  getElement("clip-details").textContent = details.filter(Boolean).join(" · ");

  const saveStatus = getElement("save-status");
  saveStatus.title = project_path;
  subscribe(["saveStatus"], () => {
    saveStatus.textContent = SAVE_STATUS_TEXTS[state.saveStatus];
    saveStatus.classList.toggle("failed", state.saveStatus === "failed");
  });
  addEventListener("beforeunload", (event) => state.saveStatus !== "saved" && event.preventDefault());
  subscribe(["masks"], () => {
    const isTracked = Boolean(state.masks?.is_current);
    getButton("track").classList.toggle("primary", !isTracked);
    getButton("render").classList.toggle("primary", isTracked);
  });
}

function initializeTransport() {
  const frameInput = getElement("frame-index");
  frameInput.addEventListener("change", () => {
    if (frameInput.value) seekFrame(frameInput.valueAsNumber);
    frameInput.value = state.frameIndex;
  });
  subscribe(["frameIndex"], () => (frameInput.value = state.frameIndex));
  subscribe(["displayedFrame"], () => (getElement("timecode").textContent = state.displayedFrame?.timecode));
  subscribe(["isPlaying"], () =>
    getButton("togglePlayback").replaceChildren(createIcon(state.isPlaying ? "pause" : "play")),
  );
  subscribe(["project"], () => {
    getElement("range-text").textContent = hasFrameRange() ? formatFrames(...getFrameRange()) : "Whole clip";
  });
}

export function initializeBars() {
  initializeTopBar();
  initializeTransport();
}
