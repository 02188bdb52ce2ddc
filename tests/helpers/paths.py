from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA = REPOSITORY_ROOT.parent / "shared" / "data"
"""Sample footage that is not part of the project. Tests that read it are skipped if it is absent."""
