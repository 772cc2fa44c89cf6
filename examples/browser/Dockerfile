# Headless Chromium, already running in each new sandbox, with its DevTools protocol on port 9222.
# docs/templates.md says how to build it, and docs/ports.md how to drive it.
ARG BASE=base
FROM $BASE
RUN command -v chromium || (apt-get update && apt-get install -y --no-install-recommends chromium fonts-dejavu-core)
# Berth puts its root certificate into the NSS database of this user.
RUN id user || useradd --create-home user
USER user
WORKDIR /home/user
# It answers long before it has finished starting, and each sandbox would have to do the rest. So wait until it is idle.
HEALTHCHECK CMD curl -fsS http://127.0.0.1:9222/json/version && \
    for second in 1 2 3; do sleep 1; grep -qx 'procs_running 1' /proc/stat || exit 1; done
# The VM is the sandbox, so Chromium needs none of its own. Without --ipc-connection-timeout, a helper process ends
# itself if it takes 15 seconds to start, as on an emulated guest, and a page that is loading then fails.
CMD ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking", \
     "--ipc-connection-timeout=600", "--remote-debugging-port=9222", "--user-data-dir=/home/user/profile", "about:blank"]
