# For --sdm conda: what the jobs import. They take steptime from beside the Snakefile.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pip
  - pip:
      - altair>=6
      - jinja2>=3.1
      - numba>=0.68
      - onnx>=1.24
      - polars>=2.2
      - pyarrow>=27
      - pydantic>=2.14
      - ruamel-yaml>=0.18
      - scipy>=1.15
      - vl-convert-python>=1.9
