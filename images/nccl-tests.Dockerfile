# The probes' image: all_reduce_perf built with MPI, Open MPI, the verbs libraries and OpenSSH.
#
#   docker build -t REPOSITORY - < images/nccl-tests.Dockerfile

ARG CUDA=12.9.1
ARG UBUNTU=24.04

FROM nvidia/cuda:${CUDA}-devel-ubuntu${UBUNTU} AS build
ARG NCCL_TESTS=v2.17.8
RUN apt-get update && apt-get install -y --no-install-recommends git libopenmpi-dev
RUN git clone --depth 1 --branch "$NCCL_TESTS" https://github.com/NVIDIA/nccl-tests /opt/nccl-tests
# Without MPI=1, every process under mpirun would measure itself alone.
RUN make -C /opt/nccl-tests -j "$(nproc)" MPI=1 MPI_HOME="/usr/lib/$(uname -m)-linux-gnu/openmpi"

FROM nvidia/cuda:${CUDA}-runtime-ubuntu${UBUNTU}
# Installing sshd makes host keys. Each run brings its own, so none stays in the image.
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      ibverbs-providers ibverbs-utils libibverbs1 openmpi-bin openssh-client openssh-server \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*
COPY --from=build /opt/nccl-tests/build/all_reduce_perf /opt/nccl-tests/build/all_reduce_perf
USER 65532:65532
