# Xfce with Chromium and Firefox. ../build-root installs the packages, and Berth runs `start` as the app `desktop`.
FROM desktop
# The template's version is a hash of this directory, so this digest makes a new list of packages a new version.
RUN digest=$(sha256sum /etc/berth-packages | cut -c1-12) && [ "$digest" = 50d0246d5dc6 ] || \
    { echo "this worker's list of packages, $digest, is from another version of Berth"; exit 1; }
COPY --chmod=755 start ready open mouse keyboard.py strike /opt/berth/desktop/
# E2B's SDK starts a desktop of its own. These make its commands apply to the one that is running.
COPY --chmod=755 Xvfb xdpyinfo startxfce4 xdotool /usr/local/bin/
COPY *.xml /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/
COPY chromium-flags /etc/chromium.d/
COPY chromium.json /etc/chromium/policies/managed/
COPY firefox.js /etc/firefox-esr/
COPY mimeapps.list /etc/xdg/
RUN sed -i 's/=debian-sensible-browser/=chromium/; s/=debian-x-terminal-emulator/=xfce4-terminal/' /etc/xdg/xfce4/helpers.rc && \
    rm /etc/xdg/autostart/xscreensaver.desktop /usr/share/applications/x11vnc.desktop
# The names by which programs for E2B's desktop know these.
RUN ln -s /usr/share/novnc /opt/noVNC && ln -s /usr/bin/chromium /usr/local/bin/google-chrome && \
    cd /usr/share/applications && \
    sed '/^\[Desktop Entry\]/a NoDisplay=true' chromium.desktop >google-chrome.desktop && \
    sed '/^\[Desktop Entry\]/a NoDisplay=true' firefox-esr.desktop >firefox.desktop
ENV DISPLAY=:0 DBUS_SESSION_BUS_ADDRESS=unix:abstract=berth-desktop XDG_CURRENT_DESKTOP=XFCE NO_AT_BRIDGE=1 LANG=C.UTF-8
