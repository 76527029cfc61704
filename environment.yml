# The workbench. From the root of a checkout:
#   conda env create -f environment.yml && conda activate topklab && jupyter lab notebooks
name: topklab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      # From PyPI, as NVIDIA's Python packages are, so that all of them share one set of CUDA libraries.
      - torch==2.13.0
      # These are the extras for CUDA 13. Beside a torch built for CUDA 12, take nvrtc-cu12 and cupy-cu12.
      - --editable .[workbench,nvrtc,triton,cupy,cute,cub]
