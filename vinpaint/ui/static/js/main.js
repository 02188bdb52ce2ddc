/** Load the clip's description and the project, then connect every part of the page to the state. */

import { fetchJson } from "./api.js";
import { initializeBars } from "./bars.js";
import { initializeCommands } from "./commands.js";
import { initializeFrames } from "./frames.js";
import { initializeJobs } from "./jobs.js";
import { initializeMessages, showError } from "./messages.js";
import { initializeObjects } from "./objects.js";
import { initializeOverlays } from "./overlays.js";
import { initializeProject } from "./project.js";
import { initializeReview } from "./review.js";
import { initializeSettings } from "./settings.js";
import { updateState } from "./state.js";
import { initializeTimeline } from "./timeline.js";
import { initializeTools } from "./tools.js";
import { initializeViewer } from "./viewer.js";
import { initializeZoom } from "./zoom.js";

initializeMessages();
try {
  updateState({ clip: await fetchJson("clip") });
  await initializeProject();
  initializeCommands();
  initializeBars();
  initializeZoom();
  initializeTools();
  initializeViewer();
  initializeTimeline();
  initializeObjects();
  initializeOverlays();
  initializeReview();
  initializeSettings();
  initializeFrames();
  initializeJobs();
} catch (error) {
  showError(error);
  throw error;
}
