site_name: jaxstab
site_description: How much does a learning algorithm depend on its sample?
use_directory_urls: false
strict: true
validation:
  anchors: warn
  omitted_files: warn
hooks: [scripts/reference.py]

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    primary: blue grey

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              warn_missing_types: false
              warn_unknown_params: false
            heading_level: 3
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false

markdown_extensions:
  - admonition
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Use your own data: data.md
      - Use your own model: own-models.md
      - Study a network in JAX: networks.md
      - Find unreliable predictions, rows and features: refits.md
      - Compare learners: compare.md
      - Make a learner replicable: replicability.md
      - Reuse a holdout: holdout.md
      - Audit privacy: privacy.md
      - Certify a result: intervals.md
      - Search for worst cases and far tails: worst-cases.md
      - Run a sweep: sweeps.md
      - Use a cluster: clusters.md
  - Reference:
      - Names and commands: api.md
      - Running experiments: guide.md
      - Quantities: quantities.md
      - Theorems: theorems.md
      - Stored results: store.md
      - Python API: []  # filled by the hook
  - How it works:
      - Performance: performance.md
      - Architecture: extending.md
