# A GitHub Actions workflow that fails when fills get worse. Copy it to .github/workflows/.
#
# The repository needs a requirements.txt that lists vinpaint, and these files for each shot:
#   quality/input/SHOT.mp4    the footage to fill
#   quality/masks/SHOT/       its masks
#   quality/truth/SHOT.mp4    the expected result
# To make quality/baseline.json, or to accept a change, run both steps without --baseline and --tolerance, and commit
# reports/scores.json under that name.
name: Inpainting quality
on: [push, pull_request]
permissions:
  contents: read

jobs:
  quality:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
          cache: pip
      - run: pip install --requirement requirements.txt
      - name: Fill
        run: |
          for clip in quality/input/*.mp4; do
            shot=$(basename "$clip" .mp4)
            vinpaint inpaint "$clip" --mask "quality/masks/$shot" --lossless -o "results/$shot.mkv" --quiet
          done
      - name: Compare with the baseline
        run: >-
          vinpaint eval results --reference quality/truth --mask quality/masks
          --baseline quality/baseline.json --tolerance psnr=0.1 --min psnr=30
          --json reports/scores.json --junit reports/junit.xml --html reports/index.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: quality-reports
          path: reports
