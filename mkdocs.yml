site_name: casmas
theme: readthedocs
nav:
  - index.md
  - data.md
  - labelling.md
  - search.md
  - answers.md
  - continual.md
  - kinds.md
  - serving.md
  - python.md
  - method.md
  - results.md
  - runs.md
  - reference.md
  - flags.md
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
