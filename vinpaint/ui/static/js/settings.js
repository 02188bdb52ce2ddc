/** The controls for the project's options and for the output. */

import { createElement, getElement } from "./dom.js";
import { isJobActive, startJob } from "./jobs.js";
import { hasFrameRange, setEntries } from "./project.js";
import { state, subscribe } from "./state.js";

/** Switching one of these on starts the detection, so that its results are listed. */
const DETECTION_OPTIONS = ["logo", "subtitles"];

/** Return the value of `control`, or undefined for its default. */
function readControl(control) {
  if (control.type === "checkbox") return control.checked || undefined;
  if (control.value === "") return undefined;
  if (control.type === "number") return Math.max(Math.round(control.valueAsNumber), 0);
  return control.value;
}

function writeControl(control, value = "") {
  if (control.type === "checkbox") {
    control.checked = Boolean(value);
    return;
  }
  control.value = value;
  if (control.selectedIndex === -1) control.add(new Option(value, value, false, true)); // Typed into the file.
}

export function initializeSettings() {
  const methodOptions = state.clip.methods
    .filter((name) => name !== "auto")
    .map((name) => createElement("option", {}, name));
  document.querySelector("[data-option=method]").append(...methodOptions);
  for (const control of document.querySelectorAll("[data-option]")) {
    const name = control.dataset.option;
    subscribe(["project"], () => writeControl(control, state.project.options[name]));
    control.addEventListener("change", () => {
      setEntries("options", { [name]: readControl(control) });
      if (DETECTION_OPTIONS.includes(name) && control.checked && !isJobActive()) startJob("track");
    });
  }
  const details = document.querySelector("details");
  details.addEventListener("toggle", () => details.scrollIntoView({ block: "nearest" }));

  const outputInput = getElement("output-name");
  const trimInput = getElement("trim");
  outputInput.addEventListener("change", () => setEntries("render", { output: outputInput.value.trim() || undefined }));
  trimInput.addEventListener("change", () => setEntries("render", { trim: readControl(trimInput) }));
  subscribe(["project"], () => {
    outputInput.value = state.project.render.output ?? state.clip.default_output;
    writeControl(trimInput, state.project.render.trim);
    getElement("trim-field").hidden = !hasFrameRange();
  });
  subscribe(["command", "commandError"], () => {
    // Each part is an inline block, so that a line breaks after a space or a slash rather than at a hyphen.
    const parts = (state.command ?? state.commandError ?? "").split(/(?<= |[^ ][/\\])/);
    getElement("command").replaceChildren(...parts.map((part) => createElement("span", {}, part)));
    getElement("command").classList.toggle("invalid", !state.command);
  });
}
