FROM python:3.12.8-slim-bookworm
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[postgres,redis,schedule,service]' \
    && useradd --system fleetdrill \
    && install -d -o fleetdrill /data
USER fleetdrill
WORKDIR /data
ENTRYPOINT ["fleetdrill"]
