# From the root of a clone: docker build -f ops/deploy/Dockerfile -t sluice .
FROM node:24-bookworm-slim AS build
WORKDIR /source
COPY . .
RUN npm run build && npm pack --ignore-scripts

FROM node:24-bookworm-slim
# When you move to a newer PostgreSQL, keep this one beside it until Sluice has upgraded its database.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-15 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/sluice-store-*.tgz /tmp/sluice.tgz
RUN npm install -g --ignore-scripts /tmp/sluice.tgz \
    && rm /tmp/sluice.tgz \
    && install -d -o node -g node -m 0700 /data
USER node
ENV SLUICE_DATA=/data
VOLUME /data
EXPOSE 8470
ENTRYPOINT ["sluice"]
CMD ["serve", "--listen", "0.0.0.0:8470"]
