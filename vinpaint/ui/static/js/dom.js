/** Helpers for elements and canvases. Text is always inserted as text, never as markup. */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const rootStyle = getComputedStyle(document.documentElement);

export const getElement = (id) => document.getElementById(id);
export const getColor = (name) => rootStyle.getPropertyValue(`--${name}`);
export const getFont = (sizePx) => `500 ${sizePx}px ${rootStyle.fontFamily}`;
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatFrames = (first, last) => (first === last ? `Frame ${first}` : `Frames ${first}–${last}`);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createIcon(name) {
  const icon = document.createElementNS(SVG_NAMESPACE, "svg");
  icon.appendChild(document.createElementNS(SVG_NAMESPACE, "use")).setAttribute("href", `#icon-${name}`);
  icon.ariaHidden = "true";
  return icon;
}

/** Replace the children of `list`, and move the focus to the control that has the same position. */
export function replaceItems(list, items) {
  const listControls = () => [...list.querySelectorAll("button, input")];
  const focusIndex = listControls().indexOf(document.activeElement);
  list.replaceChildren(...items);
  listControls()[focusIndex]?.focus();
}

/** Return a function that schedules `draw(context, width, height)`, in CSS pixels. A resize calls it too. */
export function createCanvasRenderer(canvas, draw) {
  let isScheduled = false;
  const drawNow = () => {
    isScheduled = false;
    const { clientWidth, clientHeight } = canvas;
    const [width, height] = [clientWidth, clientHeight].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    draw(context, clientWidth, clientHeight);
  };
  new ResizeObserver(drawNow).observe(canvas);
  return () => {
    if (!isScheduled) requestAnimationFrame(drawNow);
    isScheduled = true;
  };
}
