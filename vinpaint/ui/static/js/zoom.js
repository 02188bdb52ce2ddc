/** The viewer's zoom and pan. */

import { clamp, getElement } from "./dom.js";
import { state, updateState } from "./state.js";

const FIT_MARGIN_PX = 14;
const MAX_SCALE = 32;
const canvas = getElement("viewer-canvas");
let isFitted = true;

function computeFitScale() {
  const { width, height } = state.clip;
  const margin = 2 * FIT_MARGIN_PX;
  return Math.max(Math.min((canvas.clientWidth - margin) / width, (canvas.clientHeight - margin) / height), 0.001);
}

/** Center the frame if it fits, and otherwise keep some part of it at the center of the viewport. */
function setTransform(scale, x, y) {
  const limitOffset = (offset, frameSize, viewportSize) =>
    scale <= computeFitScale()
      ? (viewportSize - frameSize * scale) / 2
      : clamp(offset, viewportSize / 2 - frameSize * scale, viewportSize / 2);
  x = limitOffset(x, state.clip.width, canvas.clientWidth);
  y = limitOffset(y, state.clip.height, canvas.clientHeight);
  updateState({ transform: { scale, x, y } });
}

export function zoomToFit() {
  isFitted = true;
  setTransform(computeFitScale(), 0, 0);
}

/** Multiply the scale by `factor`, and keep the viewport's point (`anchorX`, `anchorY`) fixed. */
export function zoomBy(factor, anchorX = canvas.clientWidth / 2, anchorY = canvas.clientHeight / 2) {
  const { scale, x, y } = state.transform;
  const ratio = clamp(scale * factor, Math.min(computeFitScale(), 1), MAX_SCALE) / scale;
  isFitted = false;
  setTransform(scale * ratio, anchorX - (anchorX - x) * ratio, anchorY - (anchorY - y) * ratio);
}

export function panBy(deltaX, deltaY) {
  const { scale, x, y } = state.transform;
  setTransform(scale, x + deltaX, y + deltaY);
}

/** Return the zoom factor for a wheel event. */
export function computeWheelFactor(event) {
  const MAX_DELTA = 100;
  const DELTA_PER_DOUBLING = event.ctrlKey ? 150 : 300; // A pinch gesture sets ctrlKey, and has small deltas.
  return 2 ** (-clamp(event.deltaY, -MAX_DELTA, MAX_DELTA) / DELTA_PER_DOUBLING);
}

export function initializeZoom() {
  new ResizeObserver(() => (isFitted ? zoomToFit() : panBy(0, 0))).observe(canvas);
  const handleWheel = (event) => {
    event.preventDefault();
    zoomBy(computeWheelFactor(event), event.offsetX, event.offsetY);
  };
  canvas.addEventListener("wheel", handleWheel, { passive: false });
}
