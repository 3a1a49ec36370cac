#!/usr/bin/env bash
# Installs the browser that tests the HTML report, if there is none and this is root on Debian.
# Elsewhere those tests use a Chromium or Chrome on PATH, or skip.
for program in chromium-headless-shell chromium google-chrome; do
  command -v $program >/dev/null && exit
done
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends chromium-headless-shell >/dev/null && exit
fi
echo "no Chromium is installed, so the browser tests of the HTML report will be skipped" >&2
