/** The list of detected logos and subtitles, each with a switch. */

import { capitalize, createElement, formatFrames, getElement, replaceItems } from "./dom.js";
import { seekFrame } from "./frames.js";
import { editProject } from "./project.js";
import { state, subscribe } from "./state.js";

const OPTION_NAMES_BY_KIND = { logo: "logo", subtitle: "subtitles" };

/** Return the value of --skip-overlay that selects `overlay`. */
const formatSelector = ({ box, first, last }) => `${box}@${first}-${last}`;

export const isOverlay = ({ kind }) => kind in OPTION_NAMES_BY_KIND;

export function listOverlays() {
  return state.masks?.finds.filter(({ kind }) => state.project.options[OPTION_NAMES_BY_KIND[kind]]) ?? [];
}

/** Return the project's selectors that equal no detection's, such as those saved for another frame range. */
function listInexactSelectors() {
  const exactSelectors = new Set(listOverlays().map(formatSelector));
  return state.project.kept_overlays.filter((selector) => !exactSelectors.has(selector));
}

export function isOverlayKept(overlay) {
  const isSkipped = overlay.skipped && state.masks.is_current && state.saveStatus === "saved";
  return Boolean(isSkipped) || state.project.kept_overlays.includes(formatSelector(overlay));
}

function setOverlayKept(overlay, isKept) {
  const selector = formatSelector(overlay);
  const obsoleteSelectors = state.project.kept_overlays.includes(selector) ? [selector] : listInexactSelectors();
  editProject((project) => {
    if (isKept) project.kept_overlays.push(selector);
    else project.kept_overlays = project.kept_overlays.filter((existing) => !obsoleteSelectors.includes(existing));
  });
}

function createOverlayItem(overlay) {
  const { name, first, last } = overlay;
  const details = createElement("span", { className: "muted" }, formatFrames(first, last).toLowerCase());
  const button = createElement("button", { onclick: () => seekFrame((first + last) / 2) }, capitalize(name), details);
  const toggle = createElement("input", { type: "checkbox", role: "switch", ariaLabel: `Remove ${name}` });
  toggle.checked = !isOverlayKept(overlay);
  toggle.onchange = () => setOverlayKept(overlay, !toggle.checked);
  return createElement("li", { className: "entry" }, button, toggle);
}

export function initializeOverlays() {
  subscribe(["project", "masks"], () =>
    replaceItems(getElement("overlay-list"), listOverlays().map(createOverlayItem)),
  );
}
