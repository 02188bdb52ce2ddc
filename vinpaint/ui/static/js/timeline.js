/** The timeline: a ruler, a filmstrip, and lanes for objects, overlays and flagged frames. */

import { coalesceCalls, fetchFrame } from "./api.js";
import { clamp, createCanvasRenderer, getColor, getElement, getFont } from "./dom.js";
import { seekFrame } from "./frames.js";
import { isOverlay, isOverlayKept, listOverlays } from "./overlays.js";
import { getFrameRange } from "./project.js";
import { listFlags } from "./review.js";
import { state, subscribe } from "./state.js";
import { computeWheelFactor } from "./zoom.js";

// Positions and sizes in CSS pixels.
const LEFT = 76;
const RIGHT_MARGIN = 16;
const FILMSTRIP_TOP = 24;
const FILMSTRIP_HEIGHT = 44;
const LANE_HEIGHT = 14;
const LANE_TOPS = { Objects: 74, Overlays: 93, Flags: 112 };
const BOTTOM = LANE_TOPS.Flags + LANE_HEIGHT;
const getLaneBar = (lane) => ({ top: LANE_TOPS[lane] + 2, height: LANE_HEIGHT - 4 });
const KEPT_BAR = { top: LANE_TOPS.Objects + LANE_HEIGHT - 1, height: 2 };
const OVERLAY_BARS = {
  logo: { top: LANE_TOPS.Overlays + 1, height: 4 },
  subtitle: { top: LANE_TOPS.Overlays + 6, height: 7 },
};
const MIN_TICK_SPACING = 64;
const MIN_SPAN_WIDTH = 3;
const MARKER_RADIUS = 5;

const MIN_VISIBLE_FRAMES = 24;
const FILMSTRIP_DELAY_MS = 150;
const FILMSTRIP_REFRESH_MS = 3000;

const canvas = getElement("timeline-canvas");
/** The visible part of the clip, in frames. */
const view = { start: 0, length: 1 };
/** {index, bitmap} for the visible part. */
let thumbnails = [];
let filmstripTimer;
let scheduleDraw;

const getTrackWidth = () => canvas.clientWidth - LEFT - RIGHT_MARGIN;
const toX = (position) => LEFT + ((position - view.start) / view.length) * getTrackWidth();
const toPosition = (x) => view.start + ((x - LEFT) / getTrackWidth()) * view.length;
const getThumbnailWidth = () => Math.max(Math.round((FILMSTRIP_HEIGHT * state.clip.width) / state.clip.height), 8);

/** Return {x, index} for each thumbnail of the filmstrip. */
function listThumbnailSlots() {
  const width = getThumbnailWidth();
  return Array.from({ length: Math.ceil(getTrackWidth() / width) }, (_, slot) => {
    const x = LEFT + slot * width;
    return { x, index: Math.min(Math.floor(toPosition(x + width / 2)), state.clip.frames - 1) };
  });
}

const loadThumbnails = coalesceCalls(async () => {
  const bitmapOptions = { resizeHeight: Math.ceil(FILMSTRIP_HEIGHT * devicePixelRatio), resizeQuality: "medium" };
  const loadThumbnail = (index) =>
    thumbnails.find((thumbnail) => thumbnail.index === index) ??
    fetchFrame("source", index, { isProxy: true, bitmapOptions });
  thumbnails = await Promise.all([...new Set(listThumbnailSlots().map(({ index }) => index))].map(loadThumbnail));
  scheduleDraw();
  if (!state.hasAllProxies) scheduleThumbnails(FILMSTRIP_REFRESH_MS);
});

function scheduleThumbnails(delayMs = FILMSTRIP_DELAY_MS) {
  clearTimeout(filmstripTimer);
  filmstripTimer = setTimeout(loadThumbnails, delayMs);
}

function setView(start, length) {
  view.length = length;
  view.start = clamp(start, 0, state.clip.frames - length);
  scheduleDraw();
  scheduleThumbnails();
}

function drawRuler(context) {
  const minStep = Math.max((MIN_TICK_SPACING * view.length) / getTrackWidth(), 1);
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((candidate) => candidate >= minStep);
  context.fillStyle = getColor("muted");
  for (let index = Math.floor(view.start / step) * step; index < view.start + view.length; index += step) {
    const x = Math.round(toX(index + 0.5));
    context.fillRect(x, FILMSTRIP_TOP - 8, 1, 5);
    const labelX = x + 7;
    if (labelX + context.measureText(index).width <= LEFT + getTrackWidth())
      context.fillText(index, labelX, FILMSTRIP_TOP - 11);
  }
}

function drawFilmstrip(context) {
  if (!thumbnails.length) return;
  for (const { x, index } of listThumbnailSlots()) {
    const measureDistance = (thumbnail) => Math.abs(thumbnail.index - index);
    const nearest = thumbnails.reduce((best, other) => (measureDistance(other) < measureDistance(best) ? other : best));
    context.drawImage(nearest.bitmap, x, FILMSTRIP_TOP, getThumbnailWidth() - 1, FILMSTRIP_HEIGHT);
  }
}

function drawSpan(context, { top, height }, { first, last }, color, opacity = 1) {
  Object.assign(context, { fillStyle: getColor(color), globalAlpha: opacity });
  context.beginPath();
  const width = Math.max(toX(last + 1) - toX(first) - 1, MIN_SPAN_WIDTH);
  context.roundRect(toX(first), top, width, height, 3);
  context.fill();
  context.globalAlpha = 1;
}

function drawLanes(context) {
  const opacity = state.masks?.is_current ? 0.7 : 0.3;
  for (const find of state.masks?.finds ?? []) {
    if (find.kind === "kept") drawSpan(context, KEPT_BAR, find, "keep", opacity);
    else if (!isOverlay(find)) drawSpan(context, getLaneBar("Objects"), find, "remove", opacity);
  }
  for (const overlay of listOverlays()) {
    drawSpan(context, OVERLAY_BARS[overlay.kind], overlay, isOverlayKept(overlay) ? "muted" : "overlay", opacity);
  }
  for (const flag of listFlags()) drawSpan(context, getLaneBar("Flags"), flag, "warning");
  const y = LANE_TOPS.Objects + LANE_HEIGHT / 2;
  for (const { action, prompts } of state.project.objects) {
    Object.assign(context, { fillStyle: getColor(action), strokeStyle: "#fff", lineWidth: 1.25 });
    for (const { frame } of prompts) {
      const x = toX(frame + 0.5);
      const marker = new Path2D(
        `M${x} ${y - MARKER_RADIUS}L${x + MARKER_RADIUS} ${y} ${x} ${y + MARKER_RADIUS} ${x - MARKER_RADIUS} ${y}z`,
      );
      context.fill(marker);
      context.stroke(marker);
    }
  }
}

function drawRange(context) {
  const [first, last] = getFrameRange();
  if (last + 1 - first >= state.clip.frames) return;
  const [left, right] = [toX(first), toX(last + 1)];
  context.fillStyle = `${getColor("surface")}b8`;
  context.fillRect(0, FILMSTRIP_TOP, left, BOTTOM - FILMSTRIP_TOP);
  context.fillRect(right, FILMSTRIP_TOP, canvas.clientWidth, BOTTOM - FILMSTRIP_TOP);
  Object.assign(context, { strokeStyle: getColor("accent"), lineWidth: 2 });
  context.strokeRect(left + 1, FILMSTRIP_TOP, right - left - 2, FILMSTRIP_HEIGHT);
}

function drawPlayhead(context) {
  const x = Math.round(toX(state.frameIndex + 0.5));
  if (x < LEFT || x > LEFT + getTrackWidth()) return;
  context.fillStyle = "#fff";
  context.fillRect(x - 0.75, 12, 1.5, BOTTOM - 10);
  context.fill(new Path2D(`M${x - 5} 8h10v7l-5 5 -5 -5z`));
}

function drawTimeline(context) {
  Object.assign(context, { font: getFont(11), textBaseline: "middle" });
  for (const [name, top] of Object.entries(LANE_TOPS)) {
    context.fillStyle = getColor("muted");
    context.fillText(name, 14, top + LANE_HEIGHT / 2);
    context.fillStyle = getColor("background");
    context.fillRect(LEFT, top, getTrackWidth(), LANE_HEIGHT);
  }
  context.fillRect(LEFT, FILMSTRIP_TOP, getTrackWidth(), FILMSTRIP_HEIGHT);
  context.save();
  context.clip(new Path2D(`M${LEFT} 0h${getTrackWidth()}V${BOTTOM}H${LEFT}z`));
  drawRuler(context);
  drawFilmstrip(context);
  drawLanes(context);
  drawRange(context);
  context.restore();
  drawPlayhead(context);
}

function handleWheel(event) {
  event.preventDefault();
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    setView(view.start + ((event.deltaX || event.deltaY) / getTrackWidth()) * view.length, view.length);
    return;
  }
  const { frames } = state.clip;
  const length = clamp(view.length / computeWheelFactor(event), Math.min(MIN_VISIBLE_FRAMES, frames), frames);
  const anchor = toPosition(event.offsetX);
  setView(anchor - ((anchor - view.start) * length) / view.length, length);
}

/** A click on a flag goes to its first frame, because a short flag is narrower than the pointer's precision. */
function handlePointerDown(event) {
  canvas.setPointerCapture(event.pointerId);
  const isHit = ({ first, last }) =>
    toX(first) - MARKER_RADIUS <= event.offsetX && event.offsetX <= toX(last + 1) + MARKER_RADIUS;
  const flag = event.offsetY >= LANE_TOPS.Flags && listFlags().find(isHit);
  seekFrame(flag ? flag.first : Math.floor(toPosition(event.offsetX)));
}

function handlePointerMove(event) {
  if (!canvas.hasPointerCapture(event.pointerId)) return;
  seekFrame(
    clamp(Math.floor(toPosition(event.offsetX)), Math.ceil(view.start), Math.floor(view.start + view.length) - 1),
  );
}

export function initializeTimeline() {
  scheduleDraw = createCanvasRenderer(canvas, drawTimeline);
  setView(0, state.clip.frames);
  new ResizeObserver(() => scheduleThumbnails()).observe(canvas);
  subscribe(["hasAllProxies"], scheduleThumbnails);
  subscribe(["frameIndex", "project", "masks"], scheduleDraw);
  subscribe(["frameIndex"], () => {
    const offset = state.frameIndex + 0.5 - view.start;
    if (offset < 0 || offset > view.length) setView(state.frameIndex - view.length / 2, view.length);
  });
  canvas.addEventListener("wheel", handleWheel, { passive: false });
  canvas.addEventListener("pointerdown", handlePointerDown);
  canvas.addEventListener("pointermove", handlePointerMove);
}
