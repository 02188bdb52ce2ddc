/** Every command, with its keys. Buttons refer to one by `data-command`, and the shortcut dialog lists them. */

import { clamp, createElement, createIcon, getElement } from "./dom.js";
import { seekFrame } from "./frames.js";
import { cancelJob, isJobActive, startJob } from "./jobs.js";
import { dismissMessage, showMessage } from "./messages.js";
import { canRedo, canUndo, getFrameRange, hasFrameRange, redoEdit, setEntries, undoEdit } from "./project.js";
import { deletePrompts } from "./prompts.js";
import { listFlags, seekFlag } from "./review.js";
import { state, subscribe, updateState } from "./state.js";
import { cancelGesture } from "./tools.js";
import { zoomBy, zoomToFit } from "./zoom.js";

const LONG_STEP_FRAMES = 10;
const ZOOM_FACTOR = Math.SQRT2;
const BRUSH_FACTOR = 1.25;
const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space", Backspace: "Delete" };

const createToolCommand = (tool, label, key) => ({
  label,
  key,
  run: () => updateState({ tool, viewMode: tool === "pan" ? state.viewMode : "mask" }),
  isPressed: () => state.tool === tool && (tool === "pan" || state.viewMode === "mask"),
});

const createViewCommand = (viewMode, label, key, isEnabled) => ({
  label,
  key,
  isEnabled,
  run: () => updateState({ viewMode }),
  isPressed: () => state.viewMode === viewMode,
});

const createStepCommand = (step, label, key) => ({ label, key, run: () => seekFrame(state.frameIndex + step) });
const hasRender = () => Boolean(state.render);
const hasFlags = () => listFlags().length > 0;

function canStartJob() {
  const { objects, options } = state.project;
  const hasTarget =
    objects.some(({ action }) => action === "remove") || options.logo || options.subtitles || options.moving;
  return Boolean(hasTarget) && !isJobActive();
}

function scaleBrush(factor, round) {
  updateState({ brushRadius: clamp(round(state.brushRadius * factor), 1, Number(getElement("brush-radius").max)) });
}

/** Set one end of the range to the current frame, and reset the other end if that would leave no frame. */
function setRangeLimit(name) {
  const [first, last] = getFrameRange();
  const index = state.frameIndex;
  const resets = name === "start" ? index > last && { end: undefined } : index < first && { start: undefined };
  setEntries("options", { [name]: index, ...resets });
}

async function copyCommand() {
  await navigator.clipboard.writeText(state.command);
  showMessage("success", "Copied. This command renders the same result without the page.");
}

const COMMANDS = {
  removeTool: createToolCommand("remove", "Select an object to remove", "R"),
  keepTool: createToolCommand("keep", "Select an object to keep", "K"),
  excludeTool: createToolCommand("exclude", "Exclude a part", "X"),
  paintTool: createToolCommand("paint", "Paint", "B"),
  eraseTool: createToolCommand("erase", "Erase", "E"),
  panTool: createToolCommand("pan", "Pan", "H"),
  shrinkBrush: { label: "Smaller brush", key: "[", run: () => scaleBrush(1 / BRUSH_FACTOR, Math.floor) },
  enlargeBrush: { label: "Larger brush", key: "]", run: () => scaleBrush(BRUSH_FACTOR, Math.ceil) },
  newObject: {
    label: "New object",
    key: "N",
    run: () => updateState({ activeName: null, viewMode: "mask", tool: state.tool === "keep" ? "keep" : "remove" }),
  },
  clearFrame: {
    label: "Clear the object on this frame",
    key: "Delete",
    run: () => deletePrompts(state.frameIndex, ({ object }) => object.name === state.activeName),
  },
  undo: { label: "Undo", key: "Ctrl Z", run: undoEdit, isEnabled: canUndo },
  redo: { label: "Redo", key: "Ctrl Shift Z", run: redoEdit, isEnabled: canRedo },

  togglePlayback: { label: "Play or pause", key: "Space", run: () => updateState({ isPlaying: !state.isPlaying }) },
  previousFrame: createStepCommand(-1, "Previous frame", "←"),
  nextFrame: createStepCommand(1, "Next frame", "→"),
  stepBack: createStepCommand(-LONG_STEP_FRAMES, `Back ${LONG_STEP_FRAMES} frames`, "Shift ←"),
  stepForward: createStepCommand(LONG_STEP_FRAMES, `Forward ${LONG_STEP_FRAMES} frames`, "Shift →"),
  firstFrame: { label: "First frame", key: "Home", run: () => seekFrame(0) },
  lastFrame: { label: "Last frame", key: "End", run: () => seekFrame(Infinity) },
  previousFlag: { label: "Previous flag", key: "↑", run: () => seekFlag(-1), isEnabled: hasFlags },
  nextFlag: { label: "Next flag", key: "↓", run: () => seekFlag(1), isEnabled: hasFlags },
  setRangeStart: { label: "Start the range here", key: "I", run: () => setRangeLimit("start") },
  setRangeEnd: { label: "End the range here", key: "O", run: () => setRangeLimit("end") },
  clearRange: {
    label: "Clear the range",
    key: "Shift X",
    run: () => setEntries("options", { start: undefined, end: undefined }),
    isEnabled: hasFrameRange,
  },

  originalView: createViewCommand("original", "Show the original", "1"),
  maskView: createViewCommand("mask", "Show the masks", "2"),
  compareView: createViewCommand("compare", "Compare before and after", "3", hasRender),
  resultView: createViewCommand("result", "Show the result", "4", hasRender),
  zoomIn: { label: "Zoom in", key: "+", run: () => zoomBy(ZOOM_FACTOR) },
  zoomOut: { label: "Zoom out", key: "-", run: () => zoomBy(1 / ZOOM_FACTOR) },
  zoomToFit: { label: "Fit the frame", key: "F", run: zoomToFit },
  zoomToActualSize: { label: "Zoom to 100%", key: "Z", run: () => zoomBy(1 / state.transform.scale) },
  track: { label: "Track and detect", key: "T", run: () => startJob("track"), isEnabled: canStartJob },
  render: { label: "Render the output", key: "Ctrl Enter", run: () => startJob("render"), isEnabled: canStartJob },
  showShortcuts: { label: "Keyboard shortcuts", key: "?", run: () => getElement("shortcut-dialog").showModal() },
  cancelGesture: { label: "Cancel the drag", key: "Escape", run: cancelGesture },

  cancelJob: { label: "Cancel the job", run: cancelJob, isEnabled: () => state.job?.state === "running" },
  copyCommand: { label: "Copy the command", run: copyCommand, isEnabled: () => Boolean(state.command) },
  dismissMessage: { label: "Dismiss", run: dismissMessage },
};

/** Return the key of `event` in the notation of `COMMANDS`. The Command key counts as Ctrl. */
function formatKey(event) {
  const isSymbol = /^[^a-z ]$/i.test(event.key); // Which symbols need Shift depends on the keyboard layout.
  const name = KEY_NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const modifiers = [(event.ctrlKey || event.metaKey) && "Ctrl", event.shiftKey && !isSymbol && "Shift"];
  return [...modifiers, event.altKey && !isSymbol && "Alt", name === "=" ? "+" : name].filter(Boolean).join(" ");
}

function handleKeyDown(event) {
  const { target } = event;
  const isTextField = target.matches("input:is([type=text], [type=number])");
  if (isTextField && event.key === "Enter") target.blur();
  const activatesControl = event.key === " " && target.matches("button, input, summary");
  if (isTextField || activatesControl || target.closest("select, dialog[open], [type=range]")) return;
  const command = Object.values(COMMANDS).find(({ key }) => key === formatKey(event));
  if (!command) return;
  event.preventDefault();
  if (command.isEnabled?.() ?? true) command.run();
}

function bindButton(button) {
  const { label, key, run, isEnabled, isPressed } = COMMANDS[button.dataset.command];
  button.title = key ? `${label} (${key})` : label;
  if (!button.textContent) button.ariaLabel = label;
  if (button.dataset.icon) button.prepend(createIcon(button.dataset.icon));
  button.addEventListener("click", () => run());
  subscribe(["project", "job", "masks", "render", "command", "tool", "viewMode"], () => {
    button.disabled = !(isEnabled?.() ?? true);
    button.ariaPressed = isPressed?.() ?? null;
  });
}

export function initializeCommands() {
  document.querySelectorAll("[data-command]").forEach(bindButton);
  addEventListener("keydown", handleKeyDown);
  // A control that was operated with the pointer gives the keyboard back to the shortcuts.
  addEventListener("click", (event) => {
    if (event.detail) event.target.closest("button, summary, [type=checkbox], [type=range]")?.blur();
  });
  addEventListener("change", (event) => event.target.matches("select") && event.target.blur());
  const createItem = ({ label, key }) =>
    createElement(
      "li",
      { className: "row" },
      createElement("span", { className: "spacer" }, label),
      createElement("kbd", {}, key),
    );
  getElement("shortcut-list").append(
    ...Object.values(COMMANDS)
      .filter(({ key }) => key)
      .map(createItem),
  );
}
