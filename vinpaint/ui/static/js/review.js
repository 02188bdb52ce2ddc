/** The flagged frames and the notices of the latest job. */

import { capitalize, createElement, createIcon, formatFrames, getElement, replaceItems } from "./dom.js";
import { seekFrame } from "./frames.js";
import { state, subscribe } from "./state.js";

export const listFlags = () => state.masks?.warnings.toSorted((first, second) => first.first - second.first) ?? [];

/** Go to the next flag in `direction`, 1 or -1. The search wraps around. */
export function seekFlag(direction) {
  const flags = direction > 0 ? listFlags() : listFlags().toReversed();
  seekFrame((flags.find(({ first }) => (first - state.frameIndex) * direction > 0) ?? flags[0]).first);
}

function createFlagItem({ first, last, message }) {
  const text = createElement("span", {}, formatFrames(first, last), createElement("small", {}, capitalize(message)));
  const button = createElement("button", { onclick: () => seekFrame(first) }, createIcon("warning"), text);
  return createElement("li", { className: "entry flag" }, button);
}

function createNoticeItem(iconName, text, className = "") {
  return createElement("li", { className: `entry notice ${className}` }, createIcon(iconName), text);
}

export function initializeReview() {
  subscribe(["masks"], () => {
    getElement("review").hidden = !state.masks;
    if (!state.masks) return;
    const flagItems = listFlags().map(createFlagItem);
    replaceItems(getElement("review-list"), [
      ...(flagItems.length ? flagItems : [createNoticeItem("check", "No frames are flagged", "success")]),
      ...state.masks.notices.map((notice) => createNoticeItem("info", notice)),
    ]);
  });
}
