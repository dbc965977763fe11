site_name: mcesid
# The whole clone, so that the README is the home page and links work here as they do in the tree.
docs_dir: ..
exclude_docs: |
  /*
  !/README.md
  !/CHANGELOG.md
  !/docs/
  !/examples/
  !/LICENSE
  !/NOTICE
  /docs/mkdocs.yml
  __pycache__/
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../python]
          options:
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
