ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
# The packages come first, so that their layer outlives changes to the source.
COPY scripts/setup scripts/
COPY scripts/lib scripts/lib
RUN scripts/setup
COPY . .
RUN cmake -S . -B build \
    && cmake --build build --parallel "$(nproc)" --target lookaliked lookalike \
    && strip build/bin/lookaliked build/bin/lookalike

FROM ${BASE}
# libheif and libtiff are loaded when a file needs them. The other codecs are linked in.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        libabsl20220623 libarchive13 libc-ares2 libcsv3 libheif1 libjansson4 libprotobuf-c1 \
        libre2-9 libsqlite3-0 libssl3 libtiff6 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin lookalike \
    && install -d -o lookalike -g lookalike /data
COPY --from=build /src/build/bin/lookaliked /src/build/bin/lookalike /usr/local/bin/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# Fails the build if a shared library is missing.
RUN lookaliked --version && lookalike --version
ENV LOOKALIKE_LISTEN=0.0.0.0:50051 LOOKALIKE_DATA=/data
VOLUME /data
EXPOSE 50051
ENTRYPOINT ["lookaliked"]
