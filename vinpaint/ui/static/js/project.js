/** Edit the project, with undo, and save each edit at once. */

import { coalesceCalls, fetchJson, HTTP_CONFLICT } from "./api.js";
import { dismissMessage, showError } from "./messages.js";
import { state, updateState } from "./state.js";

const MAX_UNDO_COUNT = 200;

let revision = null;
const undoStack = [];
const redoStack = [];

export const canUndo = () => undoStack.length > 0;
export const canRedo = () => redoStack.length > 0;
export const findObject = (name, project = state.project) => project.objects.find((object) => object.name === name);

/** Return [first, last], both inclusive. */
export function getFrameRange() {
  const { start = 0, end = state.clip.frames - 1 } = state.project.options;
  return [start, end];
}

export const hasFrameRange = () => "start" in state.project.options || "end" in state.project.options;

/** Return {object, prompt} for each prompt on frame `index`. */
export function listFramePrompts(index, project = state.project) {
  return project.objects.flatMap((object) =>
    object.prompts.filter((prompt) => prompt.frame === index).map((prompt) => ({ object, prompt })),
  );
}

/** Load the file if `serverRevision` shows that it was changed elsewhere, unless an edit is still to be saved. */
export async function synchronizeProject(serverRevision) {
  if (state.saveStatus === "failed") await saveProject();
  if (state.saveStatus !== "saved" || serverRevision === revision) return;
  if (await loadProject()) dismissMessage(); // It was about the previous contents.
}

/** Return whether the file has replaced the page's project. */
async function loadProject() {
  const projectBefore = state.project;
  const snapshot = await fetchJson("project");
  if (snapshot.revision === revision || state.project !== projectBefore) return false;
  revision = snapshot.revision;
  undoStack.length = 0;
  redoStack.length = 0;
  const { project } = snapshot;
  const activeName = (findObject(state.activeName, project) ?? project.objects.at(-1))?.name ?? null;
  updateState({ project, activeName, saveStatus: "saved" });
  return true;
}

/** Write the latest edit. The promise resolves once that has succeeded or failed. */
export const saveProject = coalesceCalls(async () => {
  if (state.saveStatus === "saved") return;
  const { project } = state;
  const request = { method: "PUT", body: new Blob([JSON.stringify(project)], { type: "application/octet-stream" }) };
  try {
    ({ revision } = await fetchJson(`project?revision=${revision}`, request));
    if (state.project === project) updateState({ saveStatus: "saved" });
  } catch (error) {
    if (state.saveStatus !== "failed") showError(error);
    updateState({ saveStatus: "failed" });
    if (error.status === HTTP_CONFLICT) await loadProject();
  }
});

/** Call `modify` on a copy of the project, and make that the current one. `modify` may return other state changes. */
export function editProject(modify) {
  const project = structuredClone(state.project);
  const changes = modify(project);
  if (JSON.stringify(project) === JSON.stringify(state.project)) return;
  undoStack.push({ project: state.project, activeName: state.activeName, frameIndex: state.frameIndex });
  if (undoStack.length > MAX_UNDO_COUNT) undoStack.shift();
  redoStack.length = 0;
  commitProject({ project, ...changes });
}

/** Set entries of the section `name`. The value undefined deletes an entry, which selects its default. */
export function setEntries(name, entries) {
  editProject((project) => {
    for (const [key, value] of Object.entries(entries)) {
      if (value === undefined) delete project[name][key];
      else project[name][key] = value;
    }
  });
}

export const undoEdit = () => restoreEdit(undoStack, redoStack);
export const redoEdit = () => restoreEdit(redoStack, undoStack);

function restoreEdit(sourceStack, targetStack) {
  const entry = sourceStack.pop();
  targetStack.push({ ...entry, project: state.project, activeName: state.activeName });
  commitProject(entry);
}

function commitProject(changes) {
  updateState({ ...changes, saveStatus: "saving" });
  saveProject();
}

/** Load the project, and start on the frame of the active object's last prompt. */
export async function initializeProject() {
  await loadProject();
  const object = findObject(state.activeName);
  const frameIndex = Math.min(object?.prompts.at(-1)?.frame ?? getFrameRange()[0], state.clip.frames - 1);
  updateState({ frameIndex, tool: object?.action ?? state.tool });
}
