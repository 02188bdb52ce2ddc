/** The list of objects. */

import { capitalize, createElement, createIcon, getElement, replaceItems } from "./dom.js";
import { seekFrame } from "./frames.js";
import { showMessage } from "./messages.js";
import { editProject, findObject } from "./project.js";
import { state, subscribe, updateState } from "./state.js";

const OPPOSITE_ACTIONS = { remove: "keep", keep: "remove" };

function selectObject({ name, action }) {
  updateState({ activeName: name, tool: state.tool in OPPOSITE_ACTIONS ? action : state.tool });
}

function renameObject(object, input) {
  const name = input.value.trim();
  if (!name || findObject(name)) {
    if (name && name !== object.name) showMessage("info", `Another object is named ${name}.`);
    input.value = object.name;
    return;
  }
  input.blur();
  editProject((project) => {
    findObject(object.name, project).name = name;
    return { activeName: name };
  });
}

function toggleAction(object) {
  editProject((project) => {
    findObject(object.name, project).action = OPPOSITE_ACTIONS[object.action];
  });
  selectObject(findObject(object.name));
}

function deleteObject({ name }) {
  editProject((project) => {
    project.objects = project.objects.filter((object) => object.name !== name);
  });
}

function createObjectItem(object) {
  const createButton = (title, onclick, content, className = "") =>
    createElement("button", { title, ariaLabel: title, className, onclick }, content);
  const nameInput = createElement("input", { type: "text", value: object.name, ariaLabel: "Name", spellcheck: false });
  nameInput.onchange = () => renameObject(object, nameInput);
  nameInput.onfocus = () => selectObject(object);
  const toggleTitle = `${capitalize(OPPOSITE_ACTIONS[object.action])} ${object.name} instead`;
  const frameIndices = [...new Set(object.prompts.map(({ frame }) => frame))].sort((first, second) => first - second);
  const showFrame = (index) => {
    selectObject(object);
    seekFrame(index);
  };
  return createElement(
    "li",
    {
      className: `object ${object.action}`,
      onclick: (event) => event.target.closest("button") || selectObject(object),
    },
    createElement(
      "div",
      { className: "row" },
      nameInput,
      createButton(toggleTitle, () => toggleAction(object), capitalize(object.action), "object-action"),
      createButton(`Delete ${object.name}`, () => deleteObject(object), createIcon("delete")),
    ),
    createElement(
      "div",
      { className: "row prompt-frames muted" },
      frameIndices.length === 1 ? "Marked on frame" : "Marked on frames",
      ...frameIndices.map((index) => createButton(`Go to frame ${index}`, () => showFrame(index), index)),
    ),
  );
}

export function initializeObjects() {
  const list = getElement("object-list");
  subscribe(["project"], () => {
    replaceItems(list, state.project.objects.map(createObjectItem));
    getElement("object-placeholder").hidden = state.project.objects.length > 0;
  });
  subscribe(["project", "activeName"], () => {
    state.project.objects.forEach(({ name }, index) =>
      list.children[index].classList.toggle("active", name === state.activeName),
    );
  });
}
