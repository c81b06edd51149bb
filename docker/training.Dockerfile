# cave-train with PyTorch3D. PyPI has no official Linux build of it, so it and its torch come
# from conda-forge.
FROM mambaorg/micromamba:2.3.3
ARG MAMBA_DOCKERFILE_ACTIVATE=1
ARG WITH="cuda-version=13 pytorch3d=0.7.9=cuda* torchvision"
# No GPU is visible during a build, so the solver must be told to take the CUDA builds.
# hadolint ignore=SC2086
RUN set -f && CONDA_OVERRIDE_CUDA=13.0 micromamba install --yes --name base --channel conda-forge \
        python=3.12 pip $WITH \
    && micromamba clean --all --yes
WORKDIR /tmp/src
COPY --chown=$MAMBA_USER . .
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[train,gpu]"
# torch looks up the user's name, and the id that Compose runs it as has none.
ENV PATH=/opt/conda/bin:$PATH HOME=/model_store/.home USER=cave ORT_DISABLE_TELEMETRY=1
WORKDIR /
ENTRYPOINT ["cave-train"]
