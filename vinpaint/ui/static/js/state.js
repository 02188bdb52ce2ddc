/** The page's state, and subscriptions to its changes. */

export const state = {
  // From the server.
  clip: null,
  project: null,
  job: null,
  masks: null,
  render: null,
  command: null,
  commandError: null,
  hasAllProxies: false,

  /** The requested frame. */
  frameIndex: 0,
  /** The frame on screen, which may lag: {index, isExact, timecode, source, result, mask}. */
  displayedFrame: null,
  /** The masks that the prompts give on one frame: {index, mask}. */
  preview: null,
  isSegmenting: false,
  isPlaying: false,
  /** "saved", "saving" or "failed". */
  saveStatus: "saved",
  /** {kind, text}, where kind is "error", "success" or "info". */
  message: null,

  tool: "remove",
  /** The object that receives the next prompt. With null, that prompt starts a new object. */
  activeName: null,
  brushRadius: 12,
  viewMode: "mask",
  /** The position of the wipe, as a fraction of the viewport's width. */
  wipeFraction: 0.5,
  /** Maps display coordinates to the viewport: {scale, x, y}. */
  transform: { scale: 1, x: 0, y: 0 },
  /** The box or stroke that is being dragged. */
  draftPrompt: null,
  /** [x, y] in display coordinates, or null outside the viewport. */
  pointerPosition: null,
};

const subscriptions = [];

/** Call `listener` now, and whenever one of `keys` changes. */
export function subscribe(keys, listener) {
  subscriptions.push({ keys, listener });
  listener();
}

export function updateState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, listener } of subscriptions) {
    if (keys.some((key) => changedKeys.includes(key))) listener();
  }
}
