# The scheduler's image: the `canary` command and nothing else. From the root of the checkout:
#
#   docker build -t REPOSITORY -f images/scheduler.Dockerfile .

ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
COPY . /source
RUN python -m venv /opt/canary && /opt/canary/bin/pip install --no-cache-dir /source

FROM python:${PYTHON}-slim
COPY --from=build /opt/canary /opt/canary
ENV PATH=/opt/canary/bin:$PATH
USER 65532:65532
ENTRYPOINT ["canary"]
