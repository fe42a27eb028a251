# conda env create -f environment.yml && conda activate mi-lib && mi-lib reproduce
name: mi-lib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch>=2.9
  - torchvision>=0.24
  - cloudpickle
  - cryptography
  - cvxpy
  - dask-core
  - distributed
  - filelock
  - huggingface_hub
  - ipykernel
  - jinja2
  - jupyterlab
  - matplotlib-base
  - nbformat
  - networkx
  - numpy>=2
  - pandas
  - papermill
  - pillow
  - platformdirs
  - psutil
  - pydantic>=2.7
  - safetensors
  - scikit-image
  - scikit-learn
  - scipy
  - timm
  - tqdm
  - pip
  - pip:
      - opacus
      - -e .
