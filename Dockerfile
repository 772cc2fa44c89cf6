# One image for both roles. Workers build the template `base` on their first start, from this image's apt sources.
ARG BASE=debian:12

FROM ${BASE} AS build
COPY . /src
RUN /src/scripts/build release programs && mkdir /berth && cd /src/build/release/bin && \
    cp berth berth-gateway berth-guest.cpio berth-qemu-shim.so berth-build-base ../npm/copyright.console /berth/

FROM ${BASE}
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libcurl4 libidn2-0 libldns3 libmnl0 libnftables1 libnghttp2-14 libpq5 libseccomp2 libspdlog1.10 libsqlite3-0 \
        libprometheus-cpp-core1.0 libpugixml1v5 libxxhash0 \
        btrfs-progs ca-certificates cpio debian-archive-keyring e2fsprogs gpg iproute2 libnss3-tools \
        mmdebstrap mount qemu-system-x86 skopeo tini xz-utils zstd
COPY --from=build /berth /opt/berth
ENV PATH=/opt/berth:$PATH
ENTRYPOINT ["tini", "--", "berth"]
CMD ["serve"]
