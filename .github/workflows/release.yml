# A tag such as v0.1.0 becomes a release that holds the wheel, the source and the image.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Test
        run: .ci/run

      - name: Check that the tag is the version
        run: test "$(.venv/bin/bidsssm --version)" = "bidsssm ${GITHUB_REF_NAME#v}"

      - name: Build the wheel and the source archive
        run: |
          python -m pip install build
          python -m build

      - name: Build the image and run the demo in it
        run: |
          image="bidsssm:${GITHUB_REF_NAME#v}"
          docker build --tag "$image" .
          mkdir "$RUNNER_TEMP/out"
          docker run --rm --read-only --tmpfs /tmp --network none --user "$(id -u):$(id -g)" \
            --volume "$RUNNER_TEMP/out:/out" --entrypoint bidsssm-demo "$image" /out/demo
          docker save "$image" | gzip > "dist/bidsssm-${GITHUB_REF_NAME#v}-image.tar.gz"

      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* boutiques.json
