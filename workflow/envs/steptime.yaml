# For --sdm conda: steptime's dependencies. A run pins them to the versions installed
# beside Snakemake, and lends its jobs steptime itself from there.
channels:
  - conda-forge
dependencies:
  - python >=3.11
  - pip
  - pip:
      - altair>=6
      - jinja2>=3.1
      - msgspec>=0.23.0
      - numba>=0.68
      - numpy>=2.2
      - onnx>=1.24.0
      - polars>=2.2
      - protobuf>=7.37.1
      - pyarrow>=27
      - pydantic>=2.14
      - rich>=14
      - ruamel-yaml>=0.18
      - scipy>=1.15
      - snakemake-executor-plugin-slurm>=2.8
      - snakemake[reports]>=9.27
      - typer>=0.16
      - vl-convert-python>=1.9
