/** Turn pointer input on the viewer into prompts, panning, or a move of the wipe. */

import { coalesceCalls, sendRequest } from "./api.js";
import { clamp, getElement } from "./dom.js";
import { showMessage } from "./messages.js";
import { findObject } from "./project.js";
import { addPrompt, deletePromptAt } from "./prompts.js";
import { state, subscribe, updateState } from "./state.js";
import { panBy } from "./zoom.js";

const MIDDLE_BUTTON = 1;
/** In viewport pixels. A shorter drag is a click. */
const MIN_DRAG_PX = 5;
const MIN_STROKE_STEP_PX = 3;
const POINT_HIT_RADIUS_PX = 10;

const canvas = getElement("viewer-canvas");
/** The drag in progress: {move(event), finish()}. */
let gesture = null;
let preparedIndex = null;

export const isBrushTool = () => ["paint", "erase"].includes(state.tool);

function getDisplayPosition(event) {
  const { scale, x, y } = state.transform;
  return [(event.offsetX - x) / scale, (event.offsetY - y) / scale];
}

const isInsideFrame = ([x, y]) => x >= 0 && y >= 0 && x < state.clip.width && y < state.clip.height;
const measureViewportDistance = ([x, y], [otherX, otherY]) =>
  Math.hypot(x - otherX, y - otherY) * state.transform.scale;

function startPan(startEvent) {
  let previous = startEvent;
  return {
    move(event) {
      panBy(event.clientX - previous.clientX, event.clientY - previous.clientY);
      previous = event;
    },
  };
}

function startWipe() {
  return { move: (event) => updateState({ wipeFraction: clamp(event.offsetX / canvas.clientWidth, 0, 1) }) };
}

function startStroke(start) {
  const { tool, frameIndex, brushRadius } = state;
  const points = [start.map(Math.floor)];
  return {
    move(event) {
      const point = getDisplayPosition(event).map(Math.floor);
      if (measureViewportDistance(point, points.at(-1)) >= MIN_STROKE_STEP_PX) points.push(point);
      updateState({ draftPrompt: { frame: frameIndex, [tool]: points, radius: brushRadius } });
    },
    finish: (prompt) => addPrompt(prompt),
  };
}

/** A click is a point, and a drag is a box. */
function startSelection(start, isExclusion) {
  const { tool, frameIndex, clip } = state;
  const clampToFrame = ([x, y]) => [Math.round(clamp(x, 0, clip.width)), Math.round(clamp(y, 0, clip.height))];
  const [startX, startY] = clampToFrame(start);
  return {
    move(event) {
      const position = getDisplayPosition(event);
      if (isExclusion || measureViewportDistance(start, position) < MIN_DRAG_PX) return;
      const [x, y] = clampToFrame(position);
      const box = [Math.min(x, startX), Math.min(y, startY), Math.abs(x - startX), Math.abs(y - startY)];
      updateState({ draftPrompt: { frame: frameIndex, box } });
    },
    finish(prompt) {
      if (prompt) {
        if (prompt.box[2] && prompt.box[3]) addPrompt(prompt, tool);
      } else if (isInsideFrame(start)) {
        const point = start.map(Math.floor);
        if (isExclusion) addPrompt({ frame: frameIndex, exclude: point });
        else addPrompt({ frame: frameIndex, point }, tool);
      }
    },
  };
}

function startGesture(event) {
  if (event.button === MIDDLE_BUTTON || state.tool === "pan") return startPan(event);
  if (state.viewMode === "compare") return startWipe();
  if (state.viewMode !== "mask") return startPan(event);
  // A prompt must be placed on the frame that the user sees.
  if (state.isPlaying) updateState({ isPlaying: false, frameIndex: state.displayedFrame.index });
  if (state.displayedFrame?.index !== state.frameIndex) {
    showMessage("info", `Frame ${state.frameIndex} is still loading.`);
    return null;
  }
  const position = getDisplayPosition(event);
  return isBrushTool() ? startStroke(position) : startSelection(position, state.tool === "exclude" || event.altKey);
}

/** Load the model and the frame while the pointer hovers, before the click. That click reports any failure. */
const prepareSegmenter = coalesceCalls(async () => {
  const { displayedFrame: frame, frameIndex, viewMode, isPlaying } = state;
  const isEditable = viewMode === "mask" && !isPlaying && frame?.isExact && frame.index === frameIndex;
  if (!isEditable || frameIndex === preparedIndex) return;
  preparedIndex = frameIndex;
  await sendRequest(`segmenter/${frameIndex}`, { method: "POST" }).catch(() => {});
});

export function cancelGesture() {
  gesture = null;
  updateState({ draftPrompt: null });
}

function describeTool() {
  const { tool, viewMode } = state;
  if (tool === "pan" || viewMode === "original" || viewMode === "result") return "Drag to pan, scroll to zoom";
  if (viewMode === "compare") return "Drag to move the wipe";
  const object = findObject(state.activeName);
  if (tool === "exclude") return `Click what is not part of ${object?.name ?? "the object"}`;
  if (tool === "erase") return `Erase from the mask of ${object?.name ?? "the object"}`;
  if (tool === "paint") return object ? `Paint to add to ${object.name}` : "Paint over an object to remove";
  if (object?.action === tool) return `Click to add to ${object.name}, or press N for a new object`;
  return `Click an object to ${tool}, or drag a box around it`;
}

function selectCursor() {
  if (state.tool !== "pan" && state.viewMode === "compare") return "ew-resize";
  return state.tool === "pan" || state.viewMode !== "mask" ? "grab" : "crosshair";
}

export function initializeTools() {
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > MIDDLE_BUTTON) return;
    canvas.setPointerCapture(event.pointerId);
    gesture = startGesture(event);
    gesture?.move(event);
  });
  canvas.addEventListener("pointermove", (event) => {
    gesture?.move(event);
    prepareSegmenter();
    updateState({ pointerPosition: isBrushTool() ? getDisplayPosition(event) : null });
  });
  canvas.addEventListener("pointerup", () => {
    gesture?.finish?.(state.draftPrompt);
    cancelGesture();
  });
  canvas.addEventListener("pointercancel", cancelGesture);
  canvas.addEventListener("pointerleave", () => updateState({ pointerPosition: null }));
  canvas.addEventListener("contextmenu", (event) => {
    event.preventDefault();
    const radius = POINT_HIT_RADIUS_PX / state.transform.scale;
    if (state.viewMode === "mask") deletePromptAt(state.frameIndex, getDisplayPosition(event), radius);
  });

  const slider = getElement("brush-radius");
  slider.addEventListener("input", () => updateState({ brushRadius: slider.valueAsNumber }));
  subscribe(["tool", "viewMode", "activeName", "project", "brushRadius"], () => {
    getElement("tool-hint").textContent = describeTool();
    getElement("brush-control").hidden = !isBrushTool() || state.viewMode !== "mask";
    slider.value = state.brushRadius;
    canvas.style.cursor = selectCursor();
  });
}
