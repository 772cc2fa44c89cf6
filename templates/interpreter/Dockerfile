# The server behind E2B's code interpreter. ../build-root installs its packages.
FROM interpreter
# The template's version is a hash of this directory, so this digest makes a new list of packages a new version. It also
# keeps a worker that has not been upgraded from building that version with its old list.
RUN digest=$(sha256sum /etc/berth-packages | cut -c1-12) && [ "$digest" = f8d858880569 ] || \
    { echo "this worker's list of packages, $digest, is from another version of Berth"; exit 1; }
COPY *.py *.js *.R *.java /opt/berth/interpreter/
CMD ["sudo", "-EH", "python3", "/opt/berth/interpreter/service.py"]
HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:49999/health"]
