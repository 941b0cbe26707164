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
