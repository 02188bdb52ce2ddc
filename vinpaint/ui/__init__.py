"""`vinpaint edit`: a local page that edits a project file, and calls the same jobs as the command line."""
