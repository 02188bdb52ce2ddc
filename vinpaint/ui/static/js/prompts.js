/** Add prompts to the project's objects, and delete them. */

import { showMessage } from "./messages.js";
import { editProject, findObject, listFramePrompts } from "./project.js";
import { state } from "./state.js";

/** A new box replaces the object's box on that frame if their intersection over union is higher. */
const MIN_REPLACEMENT_IOU = 0.3;

const marksObject = (prompt) => Boolean(prompt.box || prompt.point || prompt.paint);

function computeIou([x, y, width, height], [otherX, otherY, otherWidth, otherHeight]) {
  const overlapWidth = Math.max(Math.min(x + width, otherX + otherWidth) - Math.max(x, otherX), 0);
  const overlapHeight = Math.max(Math.min(y + height, otherY + otherHeight) - Math.max(y, otherY), 0);
  const overlapArea = overlapWidth * overlapHeight;
  return overlapArea / (width * height + otherWidth * otherHeight - overlapArea);
}

function createObject(project, action) {
  let number = 1;
  while (findObject(`Object ${number}`, project)) number += 1;
  const object = { name: `Object ${number}`, action, prompts: [] };
  project.objects.push(object);
  return object;
}

/** Add `prompt` to the active object. It starts a new one if `action` differs, or if it is a box around another. */
export function addPrompt(prompt, action) {
  if (!marksObject(prompt) && !findObject(state.activeName)) {
    showMessage("info", "Select an object first: this tool takes pixels away from its mask.");
    return;
  }
  editProject((project) => {
    const activeObject = findObject(state.activeName, project);
    const oldBox = prompt.box && activeObject?.prompts.find(({ frame, box }) => box && frame === prompt.frame);
    const isOtherObject =
      !activeObject ||
      (action && action !== activeObject.action) ||
      (oldBox && computeIou(oldBox.box, prompt.box) < MIN_REPLACEMENT_IOU);
    const object = isOtherObject ? createObject(project, action ?? "remove") : activeObject;
    object.prompts = [...object.prompts.filter((existing) => existing !== oldBox), prompt];
    return { activeName: object.name };
  });
}

/** Delete the prompts on frame `index` for which `isSelected` is true, and each object that nothing marks then. */
export function deletePrompts(index, isSelected) {
  editProject((project) => {
    for (const { object, prompt } of listFramePrompts(index, project).filter(isSelected)) {
      object.prompts = object.prompts.filter((existing) => existing !== prompt);
    }
    project.objects = project.objects.filter((object) => object.prompts.some(marksObject));
  });
}

/** Delete the point within `radius` of [x, y] on frame `index`, or else the smallest box that contains it. */
export function deletePromptAt(index, [x, y], radius) {
  const prompts = listFramePrompts(index).map(({ prompt }) => prompt);
  const isNear = (point) => point && Math.hypot(point[0] - x, point[1] - y) <= radius;
  const boxes = prompts
    .filter(({ box }) => box && computeIou(box, [x, y, 1, 1]) > 0)
    .sort((first, second) => first.box[2] * first.box[3] - second.box[2] * second.box[3]);
  const target = prompts.findLast((prompt) => isNear(prompt.point ?? prompt.exclude)) ?? boxes[0];
  deletePrompts(index, (_, position) => prompts[position] === target);
}
