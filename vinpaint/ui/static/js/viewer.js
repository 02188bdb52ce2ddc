/** Draw the current frame with its masks and prompts, or the wipe between it and the result. */

import { capitalize, createCanvasRenderer, getColor, getElement, getFont } from "./dom.js";
import { needsPreview, showsResult } from "./frames.js";
import { isOverlayKept, listOverlays } from "./overlays.js";
import { findObject, listFramePrompts } from "./project.js";
import { state, subscribe } from "./state.js";
import { isBrushTool } from "./tools.js";

const MASK_OPACITY = 0.38;
const OUTDATED_MASK_OPACITY = 0.2;
/** From this scale on, pixels are drawn as squares. */
const MIN_PIXELATED_SCALE = 3;
const POINT_RADIUS_PX = 7;
const LABEL_HEIGHT_PX = 18;
const LABEL_PADDING_PX = 6;
const WIPE_HANDLE_RADIUS_PX = 14;
const WIPE_LABEL_OFFSET_PX = 12;
const DASH_PATTERN = [5, 4];

function toViewport([x, y]) {
  const { transform } = state;
  return [transform.x + x * transform.scale, transform.y + y * transform.scale];
}

function drawImage(context, bitmap) {
  const { scale, x, y } = state.transform;
  context.imageSmoothingEnabled = scale < MIN_PIXELATED_SCALE || !state.displayedFrame.isExact;
  context.imageSmoothingQuality = "medium";
  context.drawImage(bitmap, x, y, state.clip.width * scale, state.clip.height * scale);
}

/** Draw `outlines`, which pass through the centers of the mask's boundary pixels. */
function drawMask(context, outlines, color, isOutdated) {
  const {
    width,
    height,
    mask_size: [maskWidth, maskHeight],
  } = state.clip;
  const path = new Path2D();
  for (const outline of outlines) {
    for (let index = 0; index < outline.length; index += 2) {
      const point = [((outline[index] + 0.5) * width) / maskWidth, ((outline[index + 1] + 0.5) * height) / maskHeight];
      path[index ? "lineTo" : "moveTo"](...toViewport(point));
    }
    path.closePath();
  }
  context.save();
  Object.assign(context, { fillStyle: color, globalAlpha: isOutdated ? OUTDATED_MASK_OPACITY : MASK_OPACITY });
  context.fill(path, "evenodd");
  // A white line within a colored one is visible on footage of any color.
  Object.assign(context, { strokeStyle: color, globalAlpha: 1, lineWidth: 2.5, lineJoin: "round" });
  context.setLineDash(isOutdated ? DASH_PATTERN : []);
  context.stroke(path);
  Object.assign(context, { strokeStyle: "#fffc", lineWidth: 0.75 });
  context.stroke(path);
  context.restore();
}

/** Draw `text` on a rounded rectangle whose top is at `y`. `alignment` is 0 if `x` is its left, and 1 if its right. */
function drawLabel(context, text, x, y, { background, color = "#101115", alignment = 0 }) {
  Object.assign(context, { font: getFont(11), textBaseline: "middle", fillStyle: background });
  const width = context.measureText(text).width + 2 * LABEL_PADDING_PX;
  const left = x - alignment * width;
  context.beginPath();
  context.roundRect(left, y, width, LABEL_HEIGHT_PX, 4);
  context.fill();
  context.fillStyle = color;
  context.fillText(text, left + LABEL_PADDING_PX, y + LABEL_HEIGHT_PX / 2 + 0.5);
}

function drawBox(context, [x, y, width, height], color, label, isDashed) {
  const [left, top] = toViewport([x, y]);
  Object.assign(context, { strokeStyle: color, lineWidth: 1.25 });
  context.setLineDash(isDashed ? DASH_PATTERN : []);
  context.strokeRect(left, top, width * state.transform.scale, height * state.transform.scale);
  context.setLineDash([]);
  if (label) drawLabel(context, label, left - 0.5, Math.max(top - LABEL_HEIGHT_PX - 2, 0), { background: color });
}

function drawPoint(context, point, color, isExclusion) {
  const [x, y] = toViewport([point[0] + 0.5, point[1] + 0.5]);
  const arm = POINT_RADIUS_PX / 2;
  Object.assign(context, { fillStyle: isExclusion ? "#101115" : color, strokeStyle: "#fff", lineWidth: 1.5 });
  context.beginPath();
  context.arc(x, y, POINT_RADIUS_PX, 0, 2 * Math.PI);
  context.fill();
  context.stroke();
  context.stroke(new Path2D(`M${x - arm} ${y}h${2 * arm}${isExclusion ? "" : `M${x} ${y - arm}v${2 * arm}`}`));
}

function drawStroke(context, prompt, color) {
  const points = (prompt.paint ?? prompt.erase).map(([x, y]) => toViewport([x + 0.5, y + 0.5]));
  context.save();
  context.strokeStyle = prompt.paint ? color : "#fff";
  context.lineWidth = 2 * prompt.radius * state.transform.scale;
  Object.assign(context, { globalAlpha: MASK_OPACITY, lineCap: "round", lineJoin: "round" });
  context.stroke(new Path2D(`M${points[0]}L${points.join(" ")}`));
  context.restore();
}

const isPreviewDisplayed = () =>
  state.preview?.index === state.displayedFrame.index && needsPreview(state.preview.index);

function drawMasks(context) {
  const mask = isPreviewDisplayed() ? state.preview.mask : state.displayedFrame.mask;
  if (!mask) return;
  drawMask(context, mask.removed, getColor("remove"), !isPreviewDisplayed() && !state.masks?.is_current);
  drawMask(context, mask.kept, getColor("keep"), false);
}

function drawPrompts(context) {
  const { index } = state.displayedFrame;
  for (const overlay of listOverlays().filter(({ first, last }) => first <= index && index <= last)) {
    const isKept = isOverlayKept(overlay);
    const label = capitalize(overlay.name) + (isKept ? ", kept" : "");
    drawBox(context, overlay.box, getColor(isKept ? "muted" : "overlay"), label, isKept);
  }
  const prompts = listFramePrompts(index);
  for (const { object, prompt } of prompts) {
    const color = getColor(object.action);
    if (prompt.box) drawBox(context, prompt.box, color, object.name, object.name !== state.activeName);
    else if (!prompt.radius) drawPoint(context, prompt.point ?? prompt.exclude, color, Boolean(prompt.exclude));
    // A finished stroke is drawn only until the mask includes it.
    else if (prompt === object.prompts.at(-1) && (state.isSegmenting || state.saveStatus !== "saved")) {
      drawStroke(context, prompt, color);
    }
  }
  const { draftPrompt, pointerPosition } = state;
  if (draftPrompt?.box) drawBox(context, draftPrompt.box, getColor(state.tool), "", true);
  else if (draftPrompt) drawStroke(context, draftPrompt, getColor(findObject(state.activeName)?.action ?? "remove"));
  if (pointerPosition && isBrushTool()) {
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 1, shadowColor: "#000", shadowBlur: 2 });
    context.beginPath();
    context.arc(...toViewport(pointerPosition), state.brushRadius * state.transform.scale, 0, 2 * Math.PI);
    context.stroke();
  }
}

function drawWipe(context, width, height) {
  const [left, top] = toViewport([0, 0]).map((value) => Math.max(value, 0));
  const [right, frameBottom] = toViewport([state.clip.width, state.clip.height]);
  const bottom = Math.min(frameBottom, height);
  const x = Math.round(Math.min(Math.max(state.wipeFraction * width, left), right));
  const y = (top + bottom) / 2;
  context.save();
  context.clip(new Path2D(`M${x} 0H${width}V${height}H${x}z`));
  drawImage(context, state.displayedFrame.result);
  context.restore();

  const labelTop = top + WIPE_LABEL_OFFSET_PX;
  const labelStyle = { background: "#101115cc", color: "#fff" };
  drawLabel(context, "Before", x - 8, labelTop, { ...labelStyle, alignment: 1 });
  drawLabel(context, "After", x + 8, labelTop, labelStyle);
  Object.assign(context, { fillStyle: "#fff", strokeStyle: "#101115", lineWidth: 1.6, lineJoin: "round" });
  context.fillRect(x - 1, top, 2, bottom - top);
  context.beginPath();
  context.arc(x, y, WIPE_HANDLE_RADIUS_PX, 0, 2 * Math.PI);
  context.fill();
  context.stroke(new Path2D(`M${x - 3} ${y - 4}l-4 4 4 4M${x + 3} ${y - 4}l4 4 -4 4`));
}

function drawViewer(context, width, height) {
  const { displayedFrame: frame, viewMode } = state;
  if (!frame) return;
  drawImage(context, (viewMode === "result" && frame.result) || frame.source);
  if (viewMode === "compare" && frame.result) drawWipe(context, width, height);
  if (viewMode === "mask") {
    drawMasks(context);
    drawPrompts(context);
  }
}

/** Return {text, isBusy} for the badge over the frame, or null. */
function describeStatus() {
  const { displayedFrame: frame, frameIndex, masks, render } = state;
  if (!frame || (!frame.isExact && frame.index !== frameIndex)) return { text: "Loading the frame", isBusy: true };
  if (showsResult()) {
    if (!render) return { text: "The result is being replaced", isBusy: true };
    if (frame.index < render.first_index || frame.index > render.last_index)
      return { text: "Outside the rendered range" };
    return render.is_current ? null : { text: "Edited since this render" };
  }
  if (state.viewMode !== "mask") return null;
  if (state.isSegmenting) return { text: "Segmenting", isBusy: true };
  return masks && !masks.is_current ? { text: "Edited: track again to update the masks" } : null;
}

function renderStatus() {
  const badge = getElement("viewer-status");
  const status = describeStatus();
  badge.hidden = !status;
  badge.textContent = status?.text ?? "";
  badge.classList.toggle("busy", Boolean(status?.isBusy));
}

export function initializeViewer() {
  const contentKeys = ["displayedFrame", "viewMode", "masks", "render", "isSegmenting"];
  const overlayKeys = [
    "project",
    "preview",
    "saveStatus",
    "activeName",
    "draftPrompt",
    "pointerPosition",
    "brushRadius",
  ];
  const scheduleDraw = createCanvasRenderer(getElement("viewer-canvas"), drawViewer);
  subscribe([...contentKeys, ...overlayKeys, "transform", "wipeFraction"], scheduleDraw);
  subscribe([...contentKeys, "frameIndex"], renderStatus);
  subscribe(
    ["transform"],
    () => (getElement("zoom-level").textContent = `${Math.round(100 * state.transform.scale)}%`),
  );
}
