site_name: halengine
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks:
  - docs/site_hooks.py
exclude_docs: |
  /site_hooks.py
  __pycache__/
validation:
  links:
    absolute_links: warn
    anchors: warn
    unrecognized_links: warn
nav:
  - index.md
  - tutorial.md
  - Studies:
      [observational.md, trial.md, fusion.md, external-controls.md, survival.md, periods.md, curves.md, omop.md, simulation.md]
  - Running: [command-line.md, report.md, reproducibility.md, refreshes.md, store.md, deployment.md]
  - Reference: [study-file.md, estimators.md, data.md, hal.md]
  - Methods:
      [methods.md, methods/learner.md, methods/survival.md, methods/curves.md, methods/fusion.md, methods/periods.md, solver.md]
  - Validation: validation/README.md
  - Benchmarks: benchmarks/README.md
  - architecture.md
