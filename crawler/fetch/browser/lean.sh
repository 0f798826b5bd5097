#!/bin/sh
# Starts $CRAWLER_CHROMIUM without the hidden pages that it loads for each window's address bar,
# which cost as much as a small page does. Chromium heeds only the last --disable-features, and
# Playwright's own list, which works around Chromium's bugs, is known only from these arguments.
features=--disable-features=
for argument; do
    case $argument in --disable-features=*) features=$argument, ;; esac
done
exec "$CRAWLER_CHROMIUM" "$@" \
    "${features}WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess"
