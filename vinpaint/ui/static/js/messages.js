/** The message card. An error stays until it is dismissed or replaced. */

import { capitalize, createIcon, getElement } from "./dom.js";
import { state, subscribe, updateState } from "./state.js";

const DISPLAY_MS = 5000;
const ICON_NAMES = { error: "warning", success: "check", info: "info" };

export function showMessage(kind, text) {
  const message = { kind, text };
  updateState({ message });
  if (kind !== "error") setTimeout(() => state.message === message && dismissMessage(), DISPLAY_MS);
  return message;
}

export const showError = (error) => showMessage("error", error.message);
export const dismissMessage = () => updateState({ message: null });

export function initializeMessages() {
  const card = getElement("message");
  subscribe(["message"], () => {
    card.hidden = !state.message;
    if (!state.message) return;
    const { kind, text } = state.message;
    card.className = `card ${kind}`;
    card.querySelector(":scope > svg")?.remove();
    card.prepend(createIcon(ICON_NAMES[kind]));
    getElement("message-text").textContent = /^[a-z]+ /.test(text) ? capitalize(text) : text;
  });
  addEventListener("unhandledrejection", (event) => showError(event.reason));
}
