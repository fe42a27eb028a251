# conda env create -f environment.yml && conda activate mi-lib && mi-lib reproduce
name: mi-lib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch>=2.10
  - torchvision>=0.25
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
  - numpy>=2.5
  - pandas
  - papermill
  - pillow
  - platformdirs
  - psutil
  - pydantic>=2.13
  - safetensors
  - scikit-image
  - scipy
  - timm
  - tqdm
  - pip
  - pip:
      - opacus
      - scikit-learn>=1.10
      - -e .
