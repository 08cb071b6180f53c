# A tag such as v1.2.3 builds and publishes the wheels, the source and the image. Started by hand, it only builds.
# Publishing needs a trusted publisher for the environment `release`, the variables IMAGE (the whole name,
# without a tag), IMAGE_REGISTRY and IMAGE_USER, and the secret IMAGE_TOKEN.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install 'cibuildwheel>=3.1,<4'
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - name: The tag is the version
        if: github.ref_type == 'tag'
        run: test -f "dist/cordwood-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-source
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: [wheels, source]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  image:
    needs: [wheels, source]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: It starts from Kafka's variables, and passes Kafka's health check
        run: |
          docker build --target broker --tag candidate .
          docker run --detach --name broker --env KAFKA_CREATE_TOPICS=probe:1:1 candidate
          sleep 5
          docker exec broker /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9092 --describe --topic probe
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - if: github.ref_type == 'tag'
        uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ vars.IMAGE_USER }}
          password: ${{ secrets.IMAGE_TOKEN }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          target: broker
          platforms: linux/amd64,linux/arm64
          push: ${{ github.ref_type == 'tag' }}
          tags: ${{ vars.IMAGE || 'cordwood' }}:${{ github.ref_name }},${{ vars.IMAGE || 'cordwood' }}:latest
